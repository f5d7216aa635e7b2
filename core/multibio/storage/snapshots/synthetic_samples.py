"""Synthetic inputs for per-sample components.

Models store the specifications and not the samples, so the generated values must never change.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from hashlib import shake_128
from math import floor, log10, prod
from typing import Any

import numpy as np

from multibio.contracts.errors import PluginError
from multibio.contracts.sample import Array, Json, Sample
from multibio.io.serialization import encode

type Captures = Sequence[Sequence[Sample]]
"""For each capture, one sample per input of a component."""

PATTERNS = ("texture", "object", "sorted")
"""Noise at several scales; that on a dark background; and rising values, such as timestamps."""
GRID_SIZES = (4, 16, 64)
"""The texture is the sum of white noise and of random grids of these sizes, interpolated."""
WHITE_NOISE_WEIGHT = 0.5
LEVELS = [(0.5, 0.16), (0.45, 0.12), (0.55, 0.14), (0.5, 0.1)]
"""Each capture's mean and standard deviation, as shares of the value range."""
EXTREME_LEVELS = [(mean, std) for mean in (-0.5, 0.05, 0.3, 0.7, 0.95, 1.5) for std in (0.03, 0.4)]
"""Those of further captures, which let a gate both pass and veto. Some exceed the range."""
OBJECT_RADIUS = 0.35
OBJECT_OFFSETS = (0.45, -0.15)
"""Inside the radius and outside it, as shares of the value range."""
MIN_SORTED_INCREMENT = 0.1
MAX_ELEMENT_COUNT = 1 << 21
FLOAT_ROUNDING_ERROR = 1e-4
"""As a share of the value range."""
MISROUNDED_PIXEL_SHARE = 0.1


def draw_uniform(shape: Sequence[int], *seed: object) -> Array:
    """Return values from 0 to 1. Unlike NumPy's generators, SHAKE is the same in every release."""
    content = shake_128(repr(seed).encode()).digest(4 * prod(shape))
    return np.frombuffer(content, "<u4").reshape(shape) / 2**32


def round_range(low: float, high: float) -> list[float]:
    """Round both ends to about a tenth of the span, so that they are nobody's exact values."""
    decimals = -floor(log10((high - low) / 3 or abs(high) or 1))
    return [round(float(low), decimals), round(float(high), decimals)]


def specify_samples(samples: Sequence[Sample]) -> Json:
    """Return what samples of different subjects have in common: type, shape, range and metadata."""
    arrays = [sample.data for sample in samples if sample.data.ndim == samples[0].data.ndim]
    shape = []
    for lengths in zip(*(array.shape for array in arrays), strict=True):
        power_of_two = 1 << max(int(np.median(lengths)).bit_length() - 1, 0)
        shape.append(lengths[0] if len(set(lengths)) == 1 else power_of_two)
    while prod(shape) > MAX_ELEMENT_COUNT:
        shape[np.argmax(shape)] //= 2
    finite_arrays = [array[np.isfinite(array)].astype(float) for array in arrays]
    ranges = [(array.min(), array.max()) for array in finite_arrays if array.size]
    meta_counts = Counter(item for sample in samples for item in sample.meta.items())
    majority_count = max(len(samples) // 2 + 1, 2)
    return {
        "dtype": arrays[0].dtype.name,
        "shape": shape,
        "range": round_range(*np.median(ranges, axis=0)),
        "has_mask": samples[0].mask is not None,
        "measures": samples[0].notes.get("measures"),  # the names in a quality node's vector
        "meta": dict(item for item, count in meta_counts.items() if count >= majority_count),
    }


def serialize_captures(captures: Captures) -> Json:
    """Return the inputs that hold `captures` themselves, without notes that cannot be stored."""
    return {"captures": [list(map(_serialize_sample, capture)) for capture in captures]}


def create_captures(inputs: Json) -> Captures:
    """Return the stored captures of `inputs`, or generate those that it specifies."""
    if "captures" in inputs:
        return [[Sample(**fields) for fields in capture] for capture in inputs["captures"]]
    return [
        [_generate_sample(spec, inputs["pattern"], index) for spec in inputs["specs"]]
        for index in range(inputs["count"])
    ]


def add_rounding_errors(sample: Sample) -> Sample:
    """Perturb `sample` about as much as another CPU or library version might."""
    data = sample.data
    noise = draw_uniform(data.shape, "rounding") - 0.5
    if data.dtype.kind == "f":
        span = np.ptp(data[np.isfinite(data)])
        data = data + 2 * FLOAT_ROUNDING_ERROR * span * noise
    elif data.dtype in (np.uint8, np.uint16) and data.ndim > 1:
        data = data + np.round(noise / (1 - MISROUNDED_PIXEL_SHARE))
    return replace(sample, data=_convert_dtype(data, sample.data.dtype))


def _serialize_sample(sample: Sample) -> Json:
    notes = {}
    for name, value in sample.notes.items():
        with suppress(PluginError):
            encode(value)
            notes[name] = value
    return {"data": sample.data, "mask": sample.mask, "meta": dict(sample.meta), "notes": notes}


def _generate_sample(spec: Json, pattern: str, index: int) -> Sample:
    """The captures share a part of their texture, so that their scores are not all at chance."""
    shape = spec["shape"]
    own_weight = (1 + index % len(LEVELS)) / len(LEVELS)
    texture = _generate_texture(shape, "shared") + own_weight * _generate_texture(shape, index)
    mean, std = [*LEVELS, *EXTREME_LEVELS][index]
    values = mean + std * texture / (texture.std() or 1)
    if pattern == "object":
        coordinates = np.ix_(*(np.linspace(-0.5, 0.5, length) for length in shape[:2]))
        is_inside = sum(axis**2 for axis in coordinates) < OBJECT_RADIUS**2
        values = (values.T / 2 + np.where(is_inside, *OBJECT_OFFSETS).T).T
    elif pattern == "sorted":
        increments = values.clip(MIN_SORTED_INCREMENT, 1)
        values = np.cumsum(increments).reshape(shape) / increments.sum()
    low, high = spec["range"]
    if 0 <= mean <= 1:
        values = values.clip(0, 1)
    data = _convert_dtype(low + (high - low) * values, np.dtype(spec["dtype"]))
    mask = np.ones(shape[:2], bool) if spec["has_mask"] else None
    notes = {"measures": tuple(spec["measures"])} if spec.get("measures") else {}
    return Sample(data, mask, f"synthetic-{index}", spec["meta"], notes)


def _generate_texture(shape: Sequence[int], seed: object) -> Array:
    texture = WHITE_NOISE_WEIGHT * (draw_uniform(shape, seed) - 0.5)
    for grid_size in GRID_SIZES:
        layer = draw_uniform([min(length, grid_size) for length in shape], seed, grid_size) - 0.5
        for axis, length in enumerate(shape):
            layer = _interpolate_axis(layer, axis, length)
        texture = texture + layer
    return texture


def _interpolate_axis(array: Array, axis: int, length: int) -> Array:
    array = np.moveaxis(array, axis, -1)
    positions = np.linspace(0, array.shape[-1] - 1, length)
    lower, upper = (
        array[..., np.floor(positions).astype(int)],
        array[..., np.ceil(positions).astype(int)],
    )
    return np.moveaxis(lower + (upper - lower) * (positions % 1), -1, axis)


def _convert_dtype(values: Array, dtype: np.dtype[Any]) -> Array:
    if values.dtype.kind == "f" and dtype.kind in "iub":
        values = values.round()
        if dtype.kind != "b":
            values = values.clip(np.iinfo(dtype).min, np.nextafter(np.iinfo(dtype).max + 1.0, 0))
    return values.astype(dtype, order="C")
