"""Scores a model on tasks and on files: the evaluator, its Keras callback, and leaderboard files."""
