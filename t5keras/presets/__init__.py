"""Loading and saving checkpoints in the Hugging Face layout."""
