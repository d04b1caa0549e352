# Multi-task training with no fine-tuning after it, for as many steps as the baseline's two phases.
# Each task's best checkpoint is kept in best/<task>/.
extends: all
trainer:
  steps: 786432
evaluation:
  tasks: null  # All that it trains on.
