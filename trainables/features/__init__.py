"""Frozen pretrained features under a head that is fitted in one go."""
