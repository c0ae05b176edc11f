"""The command line. It parses and presents; torch is imported only when a command runs."""
