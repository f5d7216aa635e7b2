"""The matcher for an ONNX network that the user supplies."""

from collections.abc import Mapping
from typing import Any, Literal

from multibio import Array, Failure, InputError, Sample
from multibio.toolkit.cosine import UnitMatcher
from multibio_embeddings.component import NetworkComponent
from multibio_embeddings.cosine import normalize_embedding

ARCFACE_CROP = {"size": (112, 112), "layout": "nchw"}
PRESETS: dict[str, dict[str, Any]] = {
    # InsightFace, model_zoo/arcface_onnx.py: from -1 to 1, except for its conversions from MXNet,
    # which normalise their own input. That is the default of `mean` and `scale`.
    "arcface": {**ARCFACE_CROP, "channels": "rgb"},
    # AdaFace, `to_input` in inference.py
    "adaface": {**ARCFACE_CROP, "channels": "bgr", "mean": 127.5, "scale": 1 / 127.5},
    # OpenCV, `FaceRecognizerSF::feature`
    "sface": {**ARCFACE_CROP, "channels": "rgb", "mean": 0, "scale": 1},
}


class Onnx(NetworkComponent, UnitMatcher):
    """The cosine between an ONNX network's embeddings of two images.

    The network's input is (pixel - mean) * scale, where pixels go from 0 to 255.
    """

    preset: Literal["arcface", "adaface", "sface"] | None = None
    """Gives `size`, `layout`, `channels`, `mean` and `scale` the defaults of that network."""

    def extract_batch(self, images: list[Sample]) -> list[Array | Failure]:
        return [
            output if isinstance(output, Failure) else normalize_embedding(output)
            for output in self._compute_outputs(images)
        ]

    def _get_defaults(self) -> Mapping[str, Any]:
        return PRESETS[self.preset] if self.preset else {}

    def _build_error(self, cause: str) -> InputError:
        return super()._build_error(f"{cause} (preset={self.preset})" if self.preset else cause)
