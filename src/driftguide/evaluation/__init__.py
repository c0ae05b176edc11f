"""Measuring samples against real images, with networks that took no part in making them."""
