"""One training loop, and the tasks that it serves."""
