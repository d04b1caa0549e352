# The final recipe for one SuperGLUE task.
extends: glue
data:
  task: super_glue_boolq_v102
  target_length: 62
