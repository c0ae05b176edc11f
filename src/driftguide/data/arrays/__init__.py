"""Files that hold many items as arrays."""
