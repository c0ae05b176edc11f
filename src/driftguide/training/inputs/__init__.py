"""What a network is fed: the images to learn from and to hold out, their order and their noise."""
