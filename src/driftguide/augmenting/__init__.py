"""Filling up rare classes with samples, and measuring whether that helps."""
