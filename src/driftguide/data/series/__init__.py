"""Text files that hold signals, one in each row."""
