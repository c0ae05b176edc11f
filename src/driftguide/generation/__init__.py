"""From a request for images to the images: settings, a plan, batches, and files."""
