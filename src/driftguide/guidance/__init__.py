"""Guides, and the one function that attaches their gradient to a denoiser."""
