"""Running and training graphs."""
