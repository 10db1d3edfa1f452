"""Search policies replayed on recorded learning curves, so that no training is needed."""
