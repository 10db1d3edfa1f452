"""Intervals and tests, on arrays alone."""
