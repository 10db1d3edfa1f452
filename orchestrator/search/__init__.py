"""Deciding what to train: the ladder, the sampler and the ledger. Free of Ray."""
