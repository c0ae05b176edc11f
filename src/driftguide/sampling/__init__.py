"""Grids of noise levels, and the samplers that walk down them."""
