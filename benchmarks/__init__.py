"""Measurements of quality, speed and memory. `docs/benchmarks.md` has the commands and the results."""
