"""The machine's GPUs and memory, and the self-check that measures them."""
