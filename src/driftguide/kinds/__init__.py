"""The kinds of data. Each reads, writes, draws and measures itself, and says how it is learned."""
