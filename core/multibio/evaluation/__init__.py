"""Performance evaluation of graphs, fusion rules and precomputed scores, by one runner."""
