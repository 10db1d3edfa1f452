"""Readers, the decoded cache and splits."""
