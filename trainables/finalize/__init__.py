"""Finishing a winner: its test, and the model and evidence that are kept."""
