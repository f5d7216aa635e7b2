"""The commands, grouped by topic. A function's docstring is its command's help text."""
