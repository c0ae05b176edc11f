"""The settings that decide a trained network, as kinds of data choose them and runs store them."""
