"""One `sweep run`: from studies to winners."""
