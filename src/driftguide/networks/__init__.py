"""The U-Net and the two kinds of noise-aware classifier."""
