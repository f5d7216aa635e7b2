"""The HTTP service of `multibio serve`: a thin layer over the Python API."""
