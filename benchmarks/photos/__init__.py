"""`sweep` beside an expert's script and AutoGluon, on the same photos in the same time."""
