"""What is stored about a sweep: its ledger and files, and the state that they add up to."""
