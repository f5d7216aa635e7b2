"""What the `onnx` matcher and the `onnx` gate share: the path from an image to a network."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import cv2
import numpy as np
from pydantic import Field, FiniteFloat

from multibio import Array, Component, Failure, InputError, Reason, Sample
from multibio.toolkit.images import grey, require_texture, resize, to_float
from multibio.toolkit.inference import list_external_weights
from multibio_embeddings.network import Network, load_network

Side = Annotated[int, Field(ge=1, le=4096)]
Scale = Annotated[FiniteFloat, Field(gt=0)]
LAYOUT_AXES = {"nchw": (2, 0, 1), "nhwc": (0, 1, 2)}
"""For each layout, the transposition of an image that is shaped (height, width, channels)."""
CHANNEL_COUNTS = (1, 3)
DEFAULT_MEAN = 127.5
DEFAULT_SCALE = 1 / 127.5
SCALE_RELATIVE_TOLERANCE = 0.05
MIN_SIDE_PIXELS = 4
MAX_DIFFERENCE_VARIANCE_RATIO = 1.6
"""The variance of the differences between adjacent pixels over that of the pixels, above which an
image counts as noise. White noise has a ratio of 2."""


@dataclass(frozen=True)
class InputFormat:
    """The complete settings of a network's input."""

    size: tuple[int, int]
    layout: str
    channels: str
    channel_count: int
    mean: Any
    scale: Any

    def convert_image(self, data: Array) -> Array:
        """Return the image with the network's size and channels, channels last, from 0 to 255."""
        pixels = 255 * resize(_scale_to_unit_range(data), self.size)
        if self.channels == "grey":
            return np.repeat(grey(pixels)[..., None], self.channel_count, axis=2)
        pixels = np.broadcast_to(np.atleast_3d(pixels), (*self.size, 3))
        return pixels[..., ::-1] if self.channels == "bgr" else pixels

    def create_tensor(self, data: Array) -> Array:
        pixels = (self.convert_image(data) - self.mean) * self.scale
        return pixels.transpose(LAYOUT_AXES[self.layout])


class NetworkComponent(Component):
    """The parameters of a network of images, whose input is (pixel - mean) * scale."""

    takes: ClassVar[str | None] = "image"

    model: Path = Path("model.onnx")
    """The network's file. Any external weights that it names must be in its directory."""
    size: tuple[Side, Side] | None = None
    """The height and width to which images are resized, if the model does not fix them."""
    layout: Literal["nchw", "nhwc"] | None = None
    """The order of the input's axes, if the model's input shape does not determine it."""
    channels: Literal["rgb", "bgr", "grey"] | None = None
    """By default grey for a model of one channel, and otherwise RGB."""
    mean: FiniteFloat | tuple[FiniteFloat, FiniteFloat, FiniteFloat] | None = None
    """One value, or one for each channel in the network's order. By default 127.5, or 0 for a model
    that takes uint8 or normalises its own input."""
    scale: Scale | tuple[Scale, Scale, Scale] | None = None
    """One value, or one for each channel in the network's order. By default 1/127.5, or what a
    model needs that takes uint8 or normalises its own input."""
    output: str | None = None
    """The name of the output to use. By default the first."""

    @classmethod
    def companions(cls, path: Path) -> list[Path]:
        return list_external_weights(path)

    def prepare(self) -> None:
        self._load()

    def illustrate(self, output: Any, *images: Sample) -> Mapping[str, Array]:
        _, input_format = self._load()
        pixels = input_format.convert_image(images[0].data)
        if input_format.channels == "bgr":
            pixels = pixels[..., ::-1]
        return {"input": cv2.convertScaleAbs(pixels)}

    def _compute_outputs(self, images: Iterable[Sample]) -> list[Array | Failure]:
        """Return the network's flattened output for each image that is neither blank nor noise."""
        network, input_format = self._load()
        tensors: list[Array | Failure] = []
        for image in images:
            try:
                _require_informative_image(image.data)
                tensors.append(input_format.create_tensor(image.data))
            except Failure as failure:
                tensors.append(failure)
        valid_tensors = [tensor for tensor in tensors if not isinstance(tensor, Failure)]
        output_name = self.output or network.output_names[0]
        outputs = iter(network.compute_outputs(valid_tensors, output_name))
        return [tensor if isinstance(tensor, Failure) else next(outputs) for tensor in tensors]

    def _get_defaults(self) -> Mapping[str, Any]:
        """Return values for the parameters that are None."""
        return {}

    def _load(self) -> tuple[Network, InputFormat]:
        """Return the network and its input's format, or raise `InputError` if they conflict."""
        network = load_network(self.model)
        if self.output and self.output not in network.output_names:
            raise self._build_error(f"has no output '{self.output}', only {network.output_names}")
        defaults = self._get_defaults()
        settings = {**defaults, **{name: value for name, value in self if value is not None}}
        layout = self.layout or self._infer_layout(network, defaults.get("layout"))
        if layout == "nchw":
            _, channel_count, height, width = network.input_shape
        else:
            _, height, width, channel_count = network.input_shape
        if channel_count not in (0, *CHANNEL_COUNTS):
            raise self._build_error(f"takes {channel_count} channels as {layout}, not 1 or 3")

        size = settings.get("size", (height, width))
        if 0 in size:
            raise self._build_error("does not fix the size of its input; set size")
        if height not in (0, size[0]) or width not in (0, size[1]):
            raise self._build_error(f"takes a size of {(height, width)}, not {size}")

        channels = settings.get("channels", "grey" if channel_count == 1 else "rgb")
        channel_count = channel_count or (1 if channels == "grey" else 3)
        mean, scale = self._resolve_normalization(network, settings)
        if channel_count == 1 and channels != "grey":
            raise self._build_error(f"takes one channel, so channels cannot be {channels}")
        if channel_count == 1 and max(np.size(mean), np.size(scale)) > 1:
            raise self._build_error("takes one channel, so set one mean and one scale")
        return network, InputFormat(size, layout, channels, channel_count, mean, scale)

    def _infer_layout(self, network: Network, default_layout: str | None) -> str:
        may_be_nchw = network.input_shape[1] in CHANNEL_COUNTS
        may_be_nhwc = network.input_shape[3] in CHANNEL_COUNTS
        if may_be_nchw != may_be_nhwc:
            return "nchw" if may_be_nchw else "nhwc"
        if default_layout is None:
            raise self._build_error(
                f"its input's shape {network.input_shape} does not determine the order of the "
                "axes; set layout to nchw or nhwc"
            )
        return default_layout

    def _resolve_normalization(
        self, network: Network, settings: Mapping[str, Any]
    ) -> tuple[Any, Any]:
        """Return `mean` and `scale`. They must not repeat what the model does itself."""
        takes_bytes = network.input_dtype is np.uint8
        own_mean, own_deviation = network.normalization
        max_pixel = 255 if takes_bytes else network.normalization.max_pixel
        if max_pixel is None:
            return settings.get("mean", DEFAULT_MEAN), settings.get("scale", DEFAULT_SCALE)
        required_scale = max_pixel / 255
        mean, scale = settings.get("mean", 0), settings.get("scale", required_scale)
        has_wrong_mean = np.any(mean) and (takes_bytes or own_mean != 0)
        if has_wrong_mean or not np.allclose(scale, required_scale, SCALE_RELATIVE_TOLERANCE):
            cause = f"itself subtracts {own_mean:z.4g} and divides by {own_deviation:.4g}"
            raise self._build_error(
                f"{'takes uint8' if takes_bytes else cause}, so it needs mean=0 and "
                f"scale={required_scale:.4g}, not mean={mean} and scale={np.round(scale, 6)}"
            )
        return mean, scale

    def _build_error(self, cause: str) -> InputError:
        return InputError(f"{self.model}: {cause}")


def _scale_to_unit_range(data: Array) -> Array:
    """Return pixels from 0 to 1. Floats beyond that range, such as temperatures, are rescaled."""
    pixels = to_float(data)
    low, high = pixels.min(), pixels.max()
    if low >= 0 and high <= 1:
        return pixels
    return (pixels - low) / (high - low)


def _require_informative_image(data: Array) -> None:
    """Raise `Failure` unless `data` is an image that is neither blank nor noise.

    A network maps all blank images to one embedding, and all noise to nearly one.
    """
    if data.ndim < 2 or min(data.shape[:2]) < MIN_SIDE_PIXELS or data.shape[2:] not in ((), (3,)):
        raise Failure(
            Reason.UNREADABLE,
            f"an array of shape {data.shape} is not a grey or RGB image with sides of at least "
            f"{MIN_SIDE_PIXELS} pixels",
        )
    pixels = require_texture(data)
    difference_variance = min(np.diff(pixels, axis=axis).var() for axis in (0, 1))
    pixel_variance = pixels.var()
    if difference_variance > MAX_DIFFERENCE_VARIANCE_RATIO * pixel_variance:
        raise Failure(
            Reason.NO_SIGNAL,
            "the image is indistinguishable from noise; the differences between adjacent pixels "
            f"have a variance of {difference_variance:.3g}, above {MAX_DIFFERENCE_VARIANCE_RATIO} "
            f"times the pixels' {pixel_variance:.3g}",
        )
