"""The optimizer, its schedules, the loss and the training step."""
