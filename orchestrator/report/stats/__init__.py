"""Confidence intervals, significance tests and parameter importance."""
