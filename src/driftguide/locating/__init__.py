"""Finding defects with a trained locator."""
