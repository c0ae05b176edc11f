"""The kinds of noise-aware classifier, one in each file."""
