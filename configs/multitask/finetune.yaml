# Fine-tunes the model that multitask/all, leave_one_out or supervised has left in runs/multitask.
# This is for GLUE. For another task: --set data.task=wmt16_enro_v003 data.target_length=512
extends: finetune/baseline
model:
  preset: runs/multitask
