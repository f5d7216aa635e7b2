"""Reading one image file, with the core's decoder or else with an installed plugin's reader.

The catalog and the engine are slow to import, so only a file that needs a plugin imports them.
"""

from contextlib import suppress
from functools import cache
from io import BytesIO
from pathlib import Path

from multibio.contracts.arguments import FilePath, validate_arguments
from multibio.contracts.errors import Failure, Reason
from multibio.contracts.sample import Array
from multibio.datasets.images import UnknownImageFormatError, decode_image, has_image_shape
from multibio.datasets.readers import Reader


@validate_arguments
def read_image(path: bytes | FilePath, input_name: str | None = None) -> Array:
    """Read an image file of any [known format](../data.md#images).

    Args:
        path: The file, or its bytes. Its format is detected from its content.
        input_name: For a file that [holds several inputs](../data.md#one-file-for-several-inputs),
            the one to read.

    Returns:
        Upright grey or RGB pixels, as uint8, uint16 or float32. `Failure` is raised for a file
        that cannot be read.

    Example:
        pixels = multibio.read_image("multibio-demo/data/visible/synthetic-03-1.png")
    """
    file = path if isinstance(path, bytes) else Path(path)
    name = "the image" if isinstance(path, bytes) else str(path)
    if input_name is None:
        with suppress(UnknownImageFormatError):
            return _read_with_decoder(file, name)
    return _read_with_plugins(file, name, input_name or "image")


def _read_with_decoder(file: bytes | Path, name: str) -> Array:
    try:
        with BytesIO(file) if isinstance(file, bytes) else file.open("rb") as stream:
            pixels = decode_image(stream, name)
    except OSError as error:
        raise Failure(Reason.UNREADABLE, f"{name}: {error.strerror}") from error
    if isinstance(pixels, list):
        cause = "the file holds several frames; save one of them as a separate file"
        raise Failure(Reason.UNREADABLE, f"{name}: {cause}")
    return pixels


def _read_with_plugins(file: bytes | Path, name: str, input_name: str) -> Array:
    """Read `file` as a graph's input would, but without the readers that go by suffix."""
    from multibio.datasets.captures import Capture, convert_to_source

    capture = Capture({input_name: convert_to_source(file, name)})
    data = capture.read(input_name, _load_content_readers()).data
    if not has_image_shape(data):
        raise Failure(Reason.UNREADABLE, f"{name}: not an image, but data of shape {data.shape}")
    return data


@cache
def _load_content_readers() -> dict[str, Reader]:
    """The installed plugins' readers for a file that has no suffix."""
    from multibio.datasets.captures import Capture
    from multibio.engine.readers import load_readers
    from multibio.graphs.catalog import Catalog

    return load_readers([Capture({"image": Path("no-suffix")})], Catalog())
