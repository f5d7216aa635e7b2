"""Feature extraction: from an image to all that the matchers and the quality measure need."""

from dataclasses import dataclass

import numpy as np

from multibio import Array, Failure, Reason, Sample
from multibio_fingerprint import fields
from multibio_fingerprint.fields import EPSILON, HALF_GRID, blur_field
from multibio_fingerprint.gabor import FilterShape, apply_gabor_filters
from multibio_fingerprint.phase import differentiate_phase, find_minutiae
from multibio_fingerprint.records import is_record
from multibio_fingerprint.scale import TYPICAL_PERIOD_PIXELS, resample_print
from multibio_fingerprint.segmentation import compute_border_distance, extract_foreground

FIRST_PASS_FILTER = FilterShape(sigma_across_ridges=2.5, sigma_along_ridges=3.5, radius=7)
SECOND_PASS_FILTER = FilterShape(sigma_across_ridges=3, sigma_along_ridges=3.5, radius=8)
FIRST_PASS_ORIENTATION_SIGMA_PIXELS = 5
SECOND_PASS_ORIENTATION_SIGMA_PIXELS = 4
UNFILTERED_WEIGHT = 0.3
"""The weight of the unfiltered print in the second pass's orientation."""
PERIOD_SIGMA_PIXELS = 7
ENHANCEMENT_GAIN = 200
"""Grey levels of the enhanced image per unit of the filters' response."""

BORDER_MARGIN_PIXELS = 4
"""No landmark lies this near to the print's border, where every ridge appears to end."""
CLARITY_SIGMA_PIXELS = 4
MIN_MINUTIA_CLARITY = 0.25
MIN_MINUTIA_COUNT = 4
MAX_MINUTIA_COUNT = 200
"""If a print has more minutiae, those with the highest clarity are used."""

TEXTURE_SIGMA_PIXELS = 4
"""The scale of the texture's detail. The two surround sigmas set the mean that is subtracted."""
FREQUENCY_SURROUND_SIGMA_PIXELS = 8
ORIENTATION_SURROUND_SIGMA_PIXELS = 6.5
MAX_TEXTURE_DEVIATION = 0.3
"""The limit of each part of the texture, in log frequency and in radians."""

PERIODICITY_QUANTILE = 0.8
"""The quantile of the local periodicity that is reported for the print."""
MIN_COHERENCE = 0.3
MIN_PERIODICITY = 0.4
MAX_STRAIGHTNESS = 0.96
"""The limit of the orientation field's mean resultant length, which is 1 for parallel stripes."""


@dataclass(frozen=True, eq=False)
class RidgeAnalysis:
    """A print at the working resolution. `orientation`, `period` and `texture` use `HALF_GRID`."""

    enhanced: Array
    """The filtered print as uint8, with mid-grey outside `mask`."""
    mask: Array
    minutiae: Array
    """Rows of x, y, direction in radians, and clarity."""
    orientation: Array
    """exp(2i · the angle across the ridges), and 0 outside `mask`."""
    period: Array
    """The distance between ridges, in pixels."""
    texture: Array
    """The ridges' deviation from their surroundings: log frequency + i · angle."""
    periodicity: float
    """The regularity of the ridges in the best fifth of the print, up to 1."""
    coherence: float
    """The mean agreement of neighbouring gradients, from 0 to 1."""
    origin: complex
    """The top left corner of the arrays in the uncropped image, as x + iy."""
    image_shape: tuple[int, ...]
    """The height and width of the uncropped image, at the working resolution."""


def get_ridge_analysis(image: Sample) -> RidgeAnalysis:
    """Reuse the analysis of the `ridges` preprocessor if `image` is its output, or compute one."""
    analysis: RidgeAnalysis | None = image.notes.get("ridges")
    if analysis is not None and np.array_equal(analysis.enhanced, image.data):
        return analysis
    return analyse_ridges(image)


def analyse_ridges(image: Sample) -> RidgeAnalysis:
    """Segment and enhance a print, and extract its features. Raise `Failure` for other images."""
    if is_record(image):
        raise Failure(
            Reason.UNREADABLE,
            "the sample is a minutiae record, not an image; use the graph fingerprint-iso",
        )
    resampled = resample_print(image)
    pixels, mask, origin = extract_foreground(resampled, image.mask)

    # The first pass, with short filters of the typical period, estimates the second one's fields.
    normal, coherence = fields.estimate_orientation(pixels, FIRST_PASS_ORIENTATION_SIGMA_PIXELS)
    period = np.full_like(normal, TYPICAL_PERIOD_PIXELS)
    response = apply_gabor_filters(pixels, mask, normal, period, FIRST_PASS_FILTER)
    phase_gradient, _ = differentiate_phase(response, normal)
    power = np.abs(response) ** 2
    frequency = fields.estimate_frequency(phase_gradient, normal, power, PERIOD_SIGMA_PIXELS)

    period = 2 * np.pi / frequency
    blended = response.real + UNFILTERED_WEIGHT * pixels
    normal, _ = fields.estimate_orientation(blended, SECOND_PASS_ORIENTATION_SIGMA_PIXELS)
    response = apply_gabor_filters(pixels, mask, normal, period, SECOND_PASS_FILTER)
    phase_gradient, winding = differentiate_phase(response, normal)

    amplitude = np.abs(response)
    clarity = _measure_clarity(amplitude, pixels)
    is_interior = compute_border_distance(mask) > BORDER_MARGIN_PIXELS
    is_reliable = is_interior & (clarity > MIN_MINUTIA_CLARITY)
    grid_mask = mask[HALF_GRID]
    doubled_angle = 2 * normal[HALF_GRID]
    local_periodicity = fields.measure_periodicity(pixels, normal, period)
    analysis = RidgeAnalysis(
        enhanced=(128 + ENHANCEMENT_GAIN * response.real).clip(0, 255).astype(np.uint8),
        mask=mask,
        minutiae=find_minutiae(winding, normal, clarity * is_reliable)[:MAX_MINUTIA_COUNT],
        orientation=(np.cos(doubled_angle) + 1j * np.sin(doubled_angle)) * grid_mask,
        period=period[HALF_GRID].copy(),
        texture=_compute_texture(phase_gradient, normal, amplitude**2, grid_mask),
        periodicity=float(np.quantile(local_periodicity[grid_mask], PERIODICITY_QUANTILE)),
        coherence=float(coherence[mask].mean()),
        origin=origin,
        image_shape=resampled.shape,
    )
    _require_fingerprint(analysis)
    return analysis


def _measure_clarity(amplitude: Array, pixels: Array) -> Array:
    """Return the fraction of the print's local amplitude that the filters pass."""
    unfiltered_amplitude = np.sqrt(blur_field(pixels**2, CLARITY_SIGMA_PIXELS) / 2)
    return blur_field(amplitude, CLARITY_SIGMA_PIXELS) / (unfiltered_amplitude + EPSILON)


def _compute_texture(phase_gradient: Array, normal: Array, power: Array, grid_mask: Array) -> Array:
    """Band-pass the phase's gradient. The band that remains is specific to one finger."""
    frequency = fields.estimate_frequency(phase_gradient, normal, power, TEXTURE_SIGMA_PIXELS)
    log_frequency = np.log(frequency[HALF_GRID])
    surround_log_frequency = fields.compute_weighted_mean(
        log_frequency, grid_mask.astype(np.float32), FREQUENCY_SURROUND_SIGMA_PIXELS / 2
    )
    frequency_deviation = log_frequency - surround_log_frequency

    weighted_orientation = fields.normalize_magnitude(phase_gradient**2) * power
    orientation = blur_field(weighted_orientation, TEXTURE_SIGMA_PIXELS)[HALF_GRID]
    remaining_sigma = np.sqrt(ORIENTATION_SURROUND_SIGMA_PIXELS**2 - TEXTURE_SIGMA_PIXELS**2)
    surround_orientation = blur_field(orientation, remaining_sigma / 2)
    angle_deviation = np.angle(orientation * surround_orientation.conj()) / 2

    limits = (-MAX_TEXTURE_DEVIATION, MAX_TEXTURE_DEVIATION)
    return (frequency_deviation.clip(*limits) + 1j * angle_deviation.clip(*limits)) * grid_mask


def _require_fingerprint(analysis: RidgeAnalysis) -> None:
    """Reject noise (not coherent), photographs (not periodic) and printed patterns."""
    if analysis.coherence < MIN_COHERENCE or analysis.periodicity < MIN_PERIODICITY:
        raise Failure(
            Reason.NOT_FOUND,
            f"the image shows no regular ridges; its coherence is {analysis.coherence:.2f} "
            f"(minimum {MIN_COHERENCE}) and its periodicity {analysis.periodicity:.2f} "
            f"(minimum {MIN_PERIODICITY})",
        )
    resultant_length = abs(analysis.orientation.sum())
    pixel_count = np.count_nonzero(analysis.orientation)
    if resultant_length > MAX_STRAIGHTNESS * pixel_count:
        raise Failure(
            Reason.NOT_FOUND,
            "the image's stripes are too straight for a fingerprint; their straightness is "
            f"{resultant_length / pixel_count:.3f}, above the maximum of {MAX_STRAIGHTNESS}",
        )
    if len(analysis.minutiae) < MIN_MINUTIA_COUNT:
        raise Failure(
            Reason.LOW_QUALITY,
            f"the print has {len(analysis.minutiae)} minutiae, below the minimum of "
            f"{MIN_MINUTIA_COUNT}",
        )
