"""Grouping unlabelled captures by person."""
