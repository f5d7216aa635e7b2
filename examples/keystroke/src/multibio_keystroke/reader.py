"""The reader of .keys files."""

from pathlib import Path

import numpy as np

from multibio import Array


def read_keystrokes(path: Path) -> Array:
    """Return one row per key: its press time and its release time, in seconds."""
    return np.loadtxt(path, ndmin=2)
