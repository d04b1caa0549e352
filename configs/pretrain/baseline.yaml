# The paper's baseline (section 3.1): Base, with 15% of C4's tokens dropped at random, for 2^35 tokens.
model:
  preset: t5-base
  load_weights: false
data:
  task: c4_v220_iid_denoising
  input_length: 512
  target_length: 512
  tokens_per_batch: 65536
trainer:
  steps: 524288
  schedule: inverse_square_root  # With the next two keys, 1 / sqrt(max(step, 10000)).
  learning_rate: 0.01
  warmup_steps: 10000
  z_loss: 1e-4
  checkpoint_every: 5000
