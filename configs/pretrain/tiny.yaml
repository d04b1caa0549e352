# A model that learns from nothing in minutes on 2 cores. A small vocabulary of its own makes it faster:
#   t5keras vocab "corpus/*.txt" --size 4000 --output runs/vocab
#   t5keras train pretrain/tiny --model-dir runs/tiny --set data.text="corpus/*.txt" model.vocabulary=runs/vocab
model:
  preset: t5-small
  load_weights: false
  d_model: 128
  d_ff: 256
  d_kv: 32
  num_heads: 4
  num_layers: 2
  dropout_rate: 0.0
data:
  text: corpus/*.txt
  objective: span_corruption
  input_length: 64
  tokens_per_batch: 4096
trainer:
  steps: 800
  schedule: inverse_square_root
  learning_rate: 0.03
  warmup_steps: 500
  checkpoint_every: 200
  log_every: 50
evaluation:
  at_start: true
