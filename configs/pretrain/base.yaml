# The final recipe (section 3.7): span corruption of C4, mixed with the supervised tasks, for 10^12 tokens.
extends: baseline
model:
  preset: t5-base
data:
  task:
    - c4_v220_span_corruption
    - glue_v002_proportional
    - super_glue_v102_proportional
    - squad_v010_allanswers
    - cnn_dailymail_v002
    - wmt_t2t_ende_v003
    - wmt15_enfr_v003
    - wmt16_enro_v003
  rate: proportional
  sizes: {c4_v220_span_corruption: 2620000}
  limits: {wmt_t2t_ende_v003: 1000000, wmt15_enfr_v003: 1000000}
  tokens_per_batch: 1048576
trainer:
  steps: 1000000
  dtype: mixed_bfloat16
evaluation:
  tasks: []
runtime:
  micro_batches: 128  # For one device. Divide it by the number that you have.
