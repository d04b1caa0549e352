# The final recipe at this size. The larger the model, the more C4 counts in the mixture.
# For a TPU v3-256: t5keras train pretrain/3b --tpu NAME --model-dir gs://BUCKET/3b
extends: base
model:
  preset: t5-3b
data:
  sizes: {c4_v220_span_corruption: 33500000}
runtime:
  accelerator: v3-256
  mesh: {batch: 32, model: 8}
  micro_batches: 4
  recompute: true
