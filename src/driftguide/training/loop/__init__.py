"""The training loop that every network shares: steps, checkpoints, the log and the budget."""
