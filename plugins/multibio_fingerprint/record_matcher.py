"""A matcher that uses only what a standard minutiae record holds.

A template is a float32 matrix with one row per minutia. Its columns are x, y, the direction in
radians, the type's sign, the view's index, and the image's width and height. Lengths are in pixels
at 500 dpi.
"""

from collections.abc import Mapping
from functools import lru_cache
from itertools import product

import numpy as np

from multibio import Array, Failure, Matcher, Reason, Sample, Templates
from multibio_fingerprint import drawing
from multibio_fingerprint.conversion import convert_to_record
from multibio_fingerprint.minutia_sets import MinutiaSet, compare_minutia_sets
from multibio_fingerprint.records import (
    MAX_TOTAL_MINUTIA_COUNT,
    MAX_VIEW_COUNT,
    Record,
    View,
    exceeds_limits,
    is_record,
)
from multibio_fingerprint.ridges import MIN_MINUTIA_COUNT, get_ridge_analysis

type ImageSize = tuple[float, ...]
"""A width and a height."""

POSE_COLUMNS = slice(0, 3)
VIEW_COLUMN = 4
IMAGE_SIZE_COLUMNS = slice(5, 7)
TEMPLATE_PIXELS_PER_CM = 197
"""500 dpi."""
TYPE_SIGNS = np.array([0, 1, -1, 0])
"""Indexed by a record's minutia type: 1 for an ending, -1 for a bifurcation, and otherwise 0."""

MULTIPLE_COMPARISON_PENALTY = 2.5
"""Subtracted from the best of several scores, per log of their number. The false match rate falls
by a factor of e when the threshold rises by this much."""
MIN_RESIZE_RATIO = 1.05
MAX_RESIZE_RATIO = 2.5
"""If two images' sides differ by a ratio between these two, one may have been resized."""
CACHED_TEMPLATE_COUNT = 256
"""The number of templates that stay unpacked during a block of comparisons."""


class RecordMatcher(Matcher):
    """Minutiae alone, from an ISO 19794-2 or ANSI 378 record or from an image.

    If a record has several views, the best pair of views gives the score.
    """

    direction = "similarity"
    shows_appearance = False
    instance_count = 10

    def extract(self, image: Sample) -> Array:
        record = convert_to_record(image)
        views = _select_usable_views(record)
        blocks = [_build_view_rows(record, view, index) for index, view in enumerate(views)]
        return np.vstack(blocks).astype(np.float32)

    def compare(self, reference: Array, probe: Array) -> float:
        return float(self.compare_pairs([reference], [probe], np.zeros((1, 2), int))[0])

    def compare_pairs(self, references: Templates, probes: Templates, pairs: Array) -> Array:
        @lru_cache(CACHED_TEMPLATE_COUNT)
        def get_views(index: int, size: ImageSize | None, is_probe: bool) -> list[MinutiaSet]:
            return _unpack_views(probes[index] if is_probe else references[index], size)

        scores = np.empty(len(pairs))
        for trial, (reference_index, probe_index) in enumerate(pairs.tolist()):
            view_scores = []
            for size in _list_target_sizes(references[reference_index], probes[probe_index]):
                reference_views = get_views(reference_index, size, is_probe=False)
                probe_views = get_views(probe_index, size, is_probe=True)
                for reference_view, probe_view in product(reference_views, probe_views):
                    view_scores.append(compare_minutia_sets(reference_view, probe_view))
            penalty = MULTIPLE_COMPARISON_PENALTY * np.log(len(view_scores))
            scores[trial] = max(view_scores) - penalty
        return scores

    def illustrate(self, output: Array, *images: Sample) -> Mapping[str, Array]:
        if not is_record(images[0]):
            return {"": drawing.draw_print_minutiae(get_ridge_analysis(images[0]))}
        pictures = {}
        for view_index in np.unique(output[:, VIEW_COLUMN]):
            poses = output[output[:, VIEW_COLUMN] == view_index, POSE_COLUMNS]
            pictures[f"view {view_index + 1:.0f}"] = drawing.draw_record_minutiae(poses)
        return pictures


def _select_usable_views(record: Record) -> list[View]:
    """Return the views with enough minutiae. Raise `Failure` if there is none, or too many."""
    views = [view for view in record.views if len(set(view.locations)) >= MIN_MINUTIA_COUNT]
    if not views:
        raise Failure(
            Reason.LOW_QUALITY,
            f"no view of the record has the minimum of {MIN_MINUTIA_COUNT} distinct minutiae",
        )
    if exceeds_limits(views):
        minutia_count = sum(len(view.locations) for view in views)
        raise Failure(
            Reason.UNREADABLE,
            f"the record has {len(views)} views with {minutia_count:,} minutiae; the limits "
            f"are {MAX_VIEW_COUNT} views and {MAX_TOTAL_MINUTIA_COUNT:,} minutiae in all",
        )
    return views


def _build_view_rows(record: Record, view: View, view_index: int) -> Array:
    """Return a view's rows of the template, with one minutia for each distinct location."""
    x_scale, y_scale = TEMPLATE_PIXELS_PER_CM / np.array(record.pixels_per_cm)
    width, height = record.image_size
    _, first_indices = np.unique(view.locations, return_index=True)
    indices = np.sort(first_indices)
    columns = np.broadcast_arrays(
        view.locations[indices].real * x_scale,
        view.locations[indices].imag * y_scale,
        -2 * np.pi * view.angles[indices],
        TYPE_SIGNS[view.types[indices]],
        view_index,
        width * x_scale,
        height * y_scale,
    )
    return np.column_stack(columns)


def _unpack_views(template: Array, target_size: ImageSize | None) -> list[MinutiaSet]:
    """Return each view's minutiae, as in an image resized to `target_size` unless that is None."""
    x_scale = y_scale = 1
    if target_size is not None:
        x_scale, y_scale = np.divide(target_size, template[0, IMAGE_SIZE_COLUMNS])
    x, y, directions, type_signs, view_indices, _width, _height = template.T
    directions = np.arctan2(y_scale * np.sin(directions), x_scale * np.cos(directions))
    features = np.array(
        [x_scale * x, y_scale * y, np.cos(directions), np.sin(directions), type_signs]
    )
    return [MinutiaSet(features[:, view_indices == index]) for index in np.unique(view_indices)]


def _list_target_sizes(reference: Array, probe: Array) -> list[ImageSize | None]:
    """Return the image sizes at which to compare two templates. None leaves both unscaled.

    Some extractors resize every image to one size, and still state the scanner's resolution. If
    one image may have been resized, the two are also compared at the size of the larger.
    """
    sizes = [template[0, IMAGE_SIZE_COLUMNS].tolist() for template in (reference, probe)]
    smaller, larger = sorted(sizes, key=lambda size: (size[0] * size[1], size))
    if 0 in smaller:
        return [None]
    ratio = np.exp(np.abs(np.log(np.divide(larger, smaller))).max())
    if MIN_RESIZE_RATIO < ratio < MAX_RESIZE_RATIO:
        return [None, tuple(larger)]
    return [None]
