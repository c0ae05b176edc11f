"""A model of recordings, and its jobs: scenarios, filled gaps and forecasts."""
