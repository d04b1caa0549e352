# The final recipe at this size. The larger the model, the more C4 counts in the mixture.
extends: base
model:
  preset: t5-11b
data:
  sizes: {c4_v220_span_corruption: 133000000}
trainer:
  gradient_accumulation: 2048
  recompute: true
