"""Classes, attributes and splits, from folders, file names and tables."""
