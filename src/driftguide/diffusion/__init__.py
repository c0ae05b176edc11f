"""The maths of DDPM, for tensors of any shape whose first dimension is the batch."""
