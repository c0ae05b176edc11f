"""The jobs. Each is one algorithm, with its own defaults and checks, and the runner carries it out."""
