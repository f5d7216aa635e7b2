"""The multibio command: a thin layer over the Python API."""
