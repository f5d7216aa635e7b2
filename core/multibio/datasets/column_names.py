"""The canonical form of a column's name. Captures use it too, so it does not import polars."""

import unicodedata


def normalize_column_name(text: str) -> str:
    """Convert a header to lower case, with underscores for white space."""
    return "_".join(unicodedata.normalize("NFC", text).lower().split())
