# Multi-task pre-training without the benchmark that the model will be fine-tuned on, here GLUE.
# For another: --set data.task=leave_one_out_wmt16_enro_v003
extends: all
data:
  task: leave_one_out_glue_v002_proportional
