"""The T5 network, from token ids to logits."""
