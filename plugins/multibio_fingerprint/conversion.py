"""Conversion of an image, or of a record in either standard, to a minutiae record."""

import logging
from collections.abc import Sequence

import cv2
import numpy as np

from multibio import Array, Failure, Reason, Sample
from multibio_fingerprint import records
from multibio_fingerprint.records import Record, View, is_record
from multibio_fingerprint.ridges import RidgeAnalysis, get_ridge_analysis
from multibio_fingerprint.scale import CM_PER_INCH, WORKING_DPI

STANDARD_DPI = 500
MAX_DPI_ROUNDING_RATIO = 1.3
"""An estimated resolution is rounded to `STANDARD_DPI` times a power of 2 if it is within this
factor of that. The ridge period varies between fingers by as much."""
TYPE_OFFSET_PIXELS = 4
"""The distance along a minutia's direction at which the grey level decides its type."""


def write_iso(*samples: Sample) -> bytes:
    return _write_record(samples, records.ISO)


def write_ansi(*samples: Sample) -> bytes:
    return _write_record(samples, records.ANSI)


def convert_to_record(sample: Sample) -> Record:
    """Parse a sample that is a record, or extract the minutiae of an image with dark ridges."""
    if not is_record(sample):
        return _extract_record(sample)
    try:
        return records.parse_record(sample.data.tobytes())
    except ValueError as error:
        raise Failure(Reason.UNREADABLE, str(error)) from error


def _write_record(samples: Sequence[Sample], standard: str) -> bytes:
    """Encode one record with the views of all `samples`."""
    parts = [_apply_position(convert_to_record(sample), sample) for sample in samples]
    if len({part.pixels_per_cm for part in parts}) > 1:
        raise Failure(
            Reason.UNREADABLE, "its images differ in resolution, and a record states only one"
        )
    widths, heights = zip(*(part.image_size for part in parts), strict=True)
    record = parts[0]._replace(
        image_size=(max(widths), max(heights)),
        views=[view for part in parts for view in part.views],
    )
    if not is_record(samples[0]) and not samples[0].meta.get("dpi"):
        logging.getLogger("multibio").warning(
            "No resolution was specified, and the ridge period suggests %.0f dpi. If that is "
            "wrong, set the metadata dpi. A file's own resolution is used only for WSQ and for "
            "ISO 19794-4.",
            CM_PER_INCH * record.pixels_per_cm[0],
        )
    return records.encode_record(record, standard)


def _apply_position(record: Record, sample: Sample) -> Record:
    """Give every view of `record` the finger that the metadata `position` of `sample` states."""
    position = sample.meta.get("position")
    if not position:
        return record
    codes = {name: code for code, name in records.POSITION_NAMES.items()}
    if position not in codes:
        raise Failure(
            Reason.UNREADABLE,
            f"the metadata position is '{position}'; choose from {', '.join(codes)}",
        )
    views = [view._replace(finger_position=codes[position]) for view in record.views]
    return record._replace(views=views)


def _extract_record(image: Sample) -> Record:
    analysis = get_ridge_analysis(image)
    height, width = image.data.shape[:2]
    if max(height, width) > records.MAX_COORDINATE:
        raise Failure(
            Reason.LOW_QUALITY,
            f"the image is {width}x{height} pixels, and a record's coordinates are limited to "
            f"{records.MAX_COORDINATE}",
        )
    x, y, directions, clarities = analysis.minutiae.T.astype(float)
    locations = x + 1j * y
    scale = width / analysis.image_shape[1]
    pixel_centre = 0.5 + 0.5j
    # Rounded as in a file, so that an exported ISO record scores exactly as its image does.
    angle_steps = records.ANGLE_STEPS_PER_TURN[records.ISO]
    view = View(
        locations=np.round((locations + analysis.origin + pixel_centre) * scale - pixel_centre),
        angles=np.rint(-directions / (2 * np.pi) * angle_steps) % angle_steps / angle_steps,
        types=_classify_minutiae(analysis, locations, directions),
        qualities=np.rint(100 * clarities).clip(1, 100),
        finger_quality=round(100 * min(analysis.periodicity, 1)),
    )
    dpi = float(image.meta.get("dpi") or _round_to_standard_dpi(WORKING_DPI * scale))
    pixels_per_cm = round(dpi / CM_PER_INCH)
    return Record((width, height), (pixels_per_cm, pixels_per_cm), [view])


def _classify_minutiae(analysis: RidgeAnalysis, locations: Array, directions: Array) -> Array:
    """Return each minutia's type: an ending points along a ridge, a bifurcation along a valley."""
    points = (locations + TYPE_OFFSET_PIXELS * np.exp(1j * directions)).astype(np.complex64)
    levels = cv2.remap(analysis.enhanced, points.real[None], points.imag[None], cv2.INTER_LINEAR)[0]
    return np.where(levels < 128, records.ENDING, records.BIFURCATION)


def _round_to_standard_dpi(estimated_dpi: float) -> float:
    standard_dpi = STANDARD_DPI * 2.0 ** round(np.log2(estimated_dpi / STANDARD_DPI))
    if 1 / MAX_DPI_ROUNDING_RATIO < estimated_dpi / standard_dpi < MAX_DPI_ROUNDING_RATIO:
        return standard_dpi
    return estimated_dpi
