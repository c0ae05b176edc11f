"""The public calls, one in each file. Each is what a command of the same name runs."""
