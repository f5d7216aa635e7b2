"""Score files of every layout, read into one table of trials."""
