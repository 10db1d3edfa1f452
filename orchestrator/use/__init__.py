"""Using a winner: predicting, evaluating and exporting."""
