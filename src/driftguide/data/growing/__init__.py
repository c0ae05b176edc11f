"""A copy of a data set that has more items, in the data's own layout and form."""
