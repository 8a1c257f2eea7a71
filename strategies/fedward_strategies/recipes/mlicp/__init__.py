"""Multi-label inductive conformal prediction. It trains and calibrates as `standard` does."""
