"""Selection of the photograph's subject among the detected faces."""

import math
from collections.abc import Sequence

from multibio import Array, Failure, Reason
from multibio_deep.geometry import compute_centre, compute_face_width
from multibio_deep.yunet import Detection

HALF_PROMINENCE_OFFSET_FRACTION = 0.25
"""The distance from the centre, as a fraction of the image's size, that halves the prominence."""
MIN_SUBJECT_RATIO = 1.8
"""The minimum ratio of the subject's prominence, or else its width, to any other face's."""


def compute_prominence(landmarks: Array, shape: tuple[int, ...]) -> float:
    """Return a face's width in pixels, discounted by its distance from the image's centre."""
    x, y = compute_centre(landmarks)
    offset = math.hypot(x / shape[1] - 0.5, y / shape[0] - 0.5)
    return compute_face_width(landmarks) / (1 + (offset / HALF_PROMINENCE_OFFSET_FRACTION) ** 2)


def select_subject(faces: Sequence[Detection], shape: tuple[int, ...]) -> Detection:
    """Return the face that dominates in prominence or, as on an identity card, in width alone.

    `faces` must not be empty.
    """
    prominences = [compute_prominence(face.landmarks, shape) for face in faces]
    widths = [compute_face_width(face.landmarks) for face in faces]
    for sizes in (prominences, widths):
        largest_size, *other_sizes = sorted(sizes, reverse=True)
        if largest_size >= MIN_SUBJECT_RATIO * max(other_sizes, default=0):
            return faces[sizes.index(largest_size)]
    raise Failure(
        Reason.NOT_FOUND,
        f"none of {len(faces)} faces is clearly the subject, which must be {MIN_SUBJECT_RATIO} "
        "times as prominent or as wide as any other; crop the image to one",
    )
