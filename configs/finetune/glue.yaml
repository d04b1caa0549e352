# The final recipe for one GLUE task: 8 rows of 512 tokens, validated every 1,000 steps.
#   t5keras train finetune/glue --model-dir runs/cola --set data.task=glue_cola_v002
extends: baseline
data:
  task: glue_rte_v002
  tokens_per_batch: 4096
trainer:
  checkpoint_every: 1000
evaluation:
  keep_best: true
