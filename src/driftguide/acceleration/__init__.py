"""Faster copies of a network, for sampling only."""
