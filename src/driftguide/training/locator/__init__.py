"""Training a locator of defects from the labels of whole images."""
