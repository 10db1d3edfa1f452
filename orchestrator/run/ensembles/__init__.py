"""Making an ensemble of a study's other sweeps, if their out-of-fold predictions show a gain."""
