# The final recipe for summaries.
extends: wmt
data:
  task: cnn_dailymail_v002
