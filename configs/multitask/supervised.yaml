# Multi-task pre-training on the supervised tasks only, without C4.
extends: all
data:
  task: supervised_proportional
