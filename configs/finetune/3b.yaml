# The final recipe for one GLUE task at this size, on a TPU v3-32:
#   t5keras train finetune/3b --tpu NAME --model-dir gs://BUCKET/cola --set data.task=glue_cola_v002
extends: glue
model:
  preset: t5-3b
trainer:
  dtype: mixed_bfloat16
runtime:
  accelerator: v3-32
  mesh: {batch: 4, model: 8}
