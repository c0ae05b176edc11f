"""Training the decoder that enlarges a small model's images."""
