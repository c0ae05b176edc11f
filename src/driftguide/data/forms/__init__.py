"""The forms of input files, in which their results are written back."""
