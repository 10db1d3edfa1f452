"""Judging finished sweeps by their scores: against a baseline, and against each other."""
