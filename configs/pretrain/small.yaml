# The final recipe at this size. The larger the model, the more C4 counts in the mixture.
extends: base
model:
  preset: t5-small
data:
  sizes: {c4_v220_span_corruption: 710000}
runtime:
  micro_batches: 64  # For one device. Divide it by the number that you have.
