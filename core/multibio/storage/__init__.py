"""The file formats of models and galleries, and their migrations."""
