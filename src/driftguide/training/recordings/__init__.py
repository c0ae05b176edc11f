"""Training a model of recordings."""
