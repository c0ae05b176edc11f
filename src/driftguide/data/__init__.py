"""Reading image sets as people save them."""
