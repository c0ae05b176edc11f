"""Training denoisers, classifiers and VAEs, all through one loop."""
