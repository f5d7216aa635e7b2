"""The preprocessor `visible-face`: it learns a framing, and crops each detected face to it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from multibio import Array, Examples, Failure, Sample, State
from multibio.toolkit.concurrency import map_concurrently
from multibio.toolkit.images import grey, scaling
from multibio_face.cropper import PRECROPPED_METHOD, FaceCropper
from multibio_face.geometry import Framing, Pose
from multibio_face.visible.detector import VisibleDetector, make_working_copy, normalize_intensities
from multibio_face.visible.refinement import refine_pose
from multibio_face.visible.search import compute_window_side

TIGHT_FRAMING = Framing(-0.92, -0.52, 0.92, 1.58)
"""From above the eyebrows to the chin, and from cheek to cheek."""
FRAMING_SAMPLE_COUNT = 48
"""The approximate number of training images from which the framing is learned."""
MIN_PRECROPPED_FRACTION = 1 / 8
"""The framing is learned only if more than this fraction of those images are pre-cropped."""
MAX_ALIGNED_DEVIATION_IED = 0.06
"""The maximum median absolute deviation of the centres of crops that count as aligned."""
MIN_PRECISE_WINDOW_PIXELS = 56
"""A face with a smaller window in the working copy is refined again at full resolution."""


class VisibleFace(FaceCropper):
    """Detects, aligns and crops a visible face; a pre-cropped one keeps its framing."""

    version = "2"
    migrates_from = ("1",)
    supervised: ClassVar[bool] = False

    method: Literal["auto", "cascade", "triangle"] = "auto"
    """How a frame is searched: in grey levels, by skin colour and triangles, or both in turn."""
    threshold: float = Field(50, ge=0, le=200)
    """The minimum face score. Clear faces score 70 to 130, and crops without a face about 30."""
    smallest: float = Field(0.025, gt=0, le=1)
    """The minimum width of a face, as a fraction of the frame's shorter side."""
    framing: Literal["learned", "tight"] = "learned"
    """How a face in a frame is cropped: like the pre-cropped training faces, or tightly."""
    recrop: bool | None = None
    """Whether to align pre-cropped faces too. By default, if the training crops are unaligned."""

    @property
    def learns(self) -> bool:
        return self.framing == "learned"

    @property
    def detector(self) -> VisibleDetector:
        return VisibleDetector(self.method, self.threshold, self.smallest)

    @property
    def output_framing(self) -> Framing:
        if self.fitted and self.learns:
            return Framing(*map(float, self.state["edges"]))
        return TIGHT_FRAMING

    @property
    def aligns_precropped(self) -> bool:
        if self.recrop is not None:
            return self.recrop
        return self.fitted and self.learns and self.state["loose"]

    def fit(self, examples: Examples[Any]) -> State:
        """Learn the median framing of the pre-cropped faces, to crop faces in frames the same way.

        The state's `edges` is that framing, and `loose` is whether the crops are unaligned.
        """
        stride = max(1, len(examples.items) // FRAMING_SAMPLE_COUNT)
        items = examples.items[::stride]
        measured = map_concurrently(
            lambda index: self._measure_framing(*items[index]), range(len(items))
        )
        framings = [framing for framing in measured if framing is not None]
        if len(framings) <= MIN_PRECROPPED_FRACTION * len(items):
            framings = [TIGHT_FRAMING]

        boxes = np.array(framings)
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        deviation = np.median(np.abs(centres - np.median(centres, axis=0)))
        is_unaligned = bool(deviation > MAX_ALIGNED_DEVIATION_IED)
        return {"edges": np.median(boxes, axis=0), "loose": is_unaligned}

    def _measure_framing(self, image: Sample) -> Framing | None:
        """Return None unless `image` is certainly a pre-cropped face."""
        with suppress(Failure):
            pixels = make_working_copy(normalize_intensities(image.data))
            detection, is_certain = self.detector.detect_precropped(pixels)
            if is_certain:
                pose = refine_pose(grey(pixels), detection.pose).pose
                return Framing.from_image(pose, pixels.shape)
        return None

    def migrate_state(self, version: str, state: State) -> State:
        """Add `loose` to early models of version 1, which never aligned pre-cropped faces."""
        return {**state, "loose": state.get("loose", False)}

    def describe(self) -> Mapping[str, Any]:
        edges = self.output_framing._asdict()
        framing = {name: round(coordinate, 2) for name, coordinate in edges.items()}
        return {"framing": framing, "recrop": self.aligns_precropped}

    def process(self, image: Sample) -> Sample:
        pixels = normalize_intensities(image.data)
        working_copy = make_working_copy(pixels)
        method, score, pose = self.detector.detect(working_copy)
        if method == PRECROPPED_METHOD and self.aligns_precropped:
            method = "cascade"
            pose = refine_pose(grey(working_copy), pose).pose

        if method == PRECROPPED_METHOD:
            face, matrix = self.resize_precropped(pixels)
        else:
            pose = _map_to_full_resolution(pose, working_copy.shape, pixels)
            face, matrix = self.crop_face(pixels, pose, self.output_framing)
        return image.derive(np.clip(face, 0, 1), matrix=matrix, method=method, score=score)


def _map_to_full_resolution(pose: Pose, working_shape: tuple[int, ...], pixels: Array) -> Pose:
    """Map `pose` from the working copy to `pixels`, and refine it there if the face is small."""
    full_resolution_pose = pose.transform(scaling(working_shape, pixels.shape))
    if working_shape != pixels.shape and compute_window_side(pose) < MIN_PRECISE_WINDOW_PIXELS:
        return refine_pose(pixels, full_resolution_pose).pose
    return full_resolution_pose
