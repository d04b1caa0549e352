# Fine-tuning as in the paper's baseline: all of GLUE as one task, keeping each task's best checkpoint.
model:
  preset: t5-base
data:
  task: glue_v002_proportional
  input_length: 512
  target_length: 84
  tokens_per_batch: 65536
trainer:
  steps: 262144
  learning_rate: 1e-3
  z_loss: 1e-4
  checkpoint_every: 5000
