"""Files and their bytes: folders, archives, pictures and text, within stated limits."""
