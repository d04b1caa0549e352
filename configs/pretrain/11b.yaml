# The final recipe at this size. The larger the model, the more C4 counts in the mixture.
# For a TPU v3-1024: t5keras train pretrain/11b --tpu NAME --model-dir gs://BUCKET/11b
extends: base
model:
  preset: t5-11b
data:
  sizes: {c4_v220_span_corruption: 133000000}
runtime:
  accelerator: v3-1024
  mesh: {batch: 32, model: 32}
  micro_batches: 4
  recompute: true
