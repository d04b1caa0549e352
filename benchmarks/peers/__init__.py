"""The sides of `compare.py`: one `Runner` for each way to run T5, and the processes that hold them."""
