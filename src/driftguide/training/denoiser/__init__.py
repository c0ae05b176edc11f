"""Training a DDPM, from random weights or from another model."""
