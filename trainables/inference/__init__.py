"""Using a saved winner: predicting, and exporting it."""
