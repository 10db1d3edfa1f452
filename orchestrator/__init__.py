"""Cross-validated hyperparameter sweeps for image classifiers. See `orchestrator.api`."""
