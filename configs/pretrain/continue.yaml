# Goes on pre-training a released model on text of your own:
#   t5keras train pretrain/continue --model-dir runs/mine --set data.text="corpus/*.txt"
model:
  preset: t5-small
data:
  text: corpus/*.txt
  objective: span_corruption
  input_length: 512
  tokens_per_batch: 8192
trainer:
  steps: 10000
  learning_rate: 1e-3  # Where the released models' schedule ended.
  warmup_steps: 100
  z_loss: 1e-4
  checkpoint_every: 500
  log_every: 20
evaluation:
  at_start: true
runtime:
  micro_batches: 4  # For one device. Divide it by the number that you have.
