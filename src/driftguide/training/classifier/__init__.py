"""Training a noise-aware classifier, from labels or from a teacher."""
