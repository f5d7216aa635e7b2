"""Models: training one, and verifying a pair of captures with it."""
