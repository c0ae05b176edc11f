"""Finding the settings that suit a model, by sampling with them."""
