# Multi-task pre-training (Table 12): C4 and every supervised task, each counted as at most 2^19 examples.
#   t5keras train multitask/all --model-dir runs/multitask
#   t5keras train multitask/finetune --model-dir runs/glue --set model.preset=runs/multitask
extends: pretrain/baseline
data:
  task: all_proportional
evaluation:
  tasks: []
