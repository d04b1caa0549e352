"""From a user's files and strings to the model's features."""
