"""Drawing. Each function takes plain data and returns a matplotlib figure."""
