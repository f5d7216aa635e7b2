"""The directory in which multibio keeps files between runs."""

from pathlib import Path

import platformdirs


def get_cache_directory() -> Path:
    """This user's cache directory for multibio. It may not exist yet."""
    return platformdirs.user_cache_path("multibio", appauthor=False)
