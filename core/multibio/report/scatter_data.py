"""The data of the plot of decision boundaries. Importing it does not load Matplotlib."""

from collections.abc import Mapping
from typing import NamedTuple

from multibio.contracts.sample import Array


class Scatter(NamedTuple):
    """The test scores of two sources, and each fusion rule's decision function over their plane."""

    source_names: list[str]
    points: Mapping[str, Array]
    """For each class of trials, their scores shaped (trials, 2)."""
    grid: Array
    """The x and y coordinates of a mesh, shaped (2, rows, columns)."""
    margins: Mapping[str, Array]
    """For each rule, its fused score on `grid` minus its threshold."""
