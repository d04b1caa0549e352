"""Search algorithms, which know the model only as a step from tokens to logits."""
