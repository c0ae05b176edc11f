"""The neural networks: the U-Net, the VAEs and the noise-aware classifiers."""
