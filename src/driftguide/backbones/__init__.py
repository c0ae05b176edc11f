"""All that knows a network, and what stands between its state and the user's data."""
