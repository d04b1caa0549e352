# The final recipe at this size. The larger the model, the more C4 counts in the mixture.
extends: base
model:
  preset: t5-large
data:
  sizes: {c4_v220_span_corruption: 8660000}
runtime:
  micro_batches: 256  # For one device. Divide it by the number that you have.
