"""Pictures: grids of samples, and the curves of training."""
