"""The assertions and comparisons that the checks share, and the description of an exception."""

from inspect import getfile
from pathlib import Path
from textwrap import shorten
from traceback import extract_tb
from typing import Any

import numpy as np
from pydantic import ValidationError

from multibio.contracts.errors import MultibioError, PluginError
from multibio.contracts.sample import Array

CHANCE_AUC = 0.5
MAX_EXCEPTION_TEXT_LENGTH = 160


def require(condition: Any, message: str) -> None:
    """Fail the running check unless `condition` holds. `message` says what to change."""
    if not condition:
        raise PluginError(message)


def is_identical(first: Any, second: Any) -> bool:
    """Whether nested dicts, lists and arrays are exactly equal. NaN equals NaN."""
    try:
        np.testing.assert_equal(first, second)
    except AssertionError:
        return False
    return True


def is_real_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"


def compute_auc(scores: Array, genuine: Array) -> float:
    """The probability that a genuine trial outscores an impostor trial. Ties and NaN count half."""
    differences = scores[genuine][:, None] - scores[~genuine]
    return float(0.5 + np.sign(np.nan_to_num(differences)).mean() / 2)


def describe_error(error: Exception, component_class: type) -> str:
    """Describe `error`, with its innermost traceback line in the directory of `component_class`."""
    if isinstance(error, MultibioError):
        return str(error)
    if isinstance(error, ValidationError) and error.errors()[0]["type"] == "frozen_instance":
        cause = "a component is frozen, so `fit` must return what it learns; an attribute is set"
    else:
        cause = shorten(f"{type(error).__name__}: {error}", MAX_EXCEPTION_TEXT_LENGTH)
    plugin_directory = Path(getfile(component_class)).parent
    frames = extract_tb(error.__traceback__)
    plugin_frames = [frame for frame in frames if Path(frame.filename).parent == plugin_directory]
    frame = plugin_frames[-1] if plugin_frames else frames[-1]
    return f"{cause} at {frame.filename}:{frame.lineno}"
