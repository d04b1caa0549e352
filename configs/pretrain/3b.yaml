# The final recipe at this size. The larger the model, the more C4 counts in the mixture.
extends: base
model:
  preset: t5-3b
data:
  sizes: {c4_v220_span_corruption: 33500000}
trainer:
  gradient_accumulation: 512
  recompute: true
