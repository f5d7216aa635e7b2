"""Enrolled templates: their records, and the store that keeps them."""
