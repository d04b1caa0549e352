# The final recipe for SQuAD.
extends: baseline
data:
  task: squad_v010_allanswers
  target_length: 97
evaluation:
  keep_best: true
