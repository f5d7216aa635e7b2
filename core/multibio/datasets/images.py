"""Decoding and writing of general-purpose image formats. Plugins' readers handle the others."""

import io
import re
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from multibio.contracts.arguments import FilePath, validate_arguments
from multibio.contracts.errors import Failure, InputError, Reason
from multibio.contracts.sample import Array, Sample
from multibio.datasets.readers import describe_error, read_header
from multibio.datasets.tiff import read_primary_page
from multibio.io.files import create_overwrite_error, write_file
from multibio.toolkit.frames import check_frame_limits, select_frame_indices
from multibio.toolkit.image_limits import LIMIT_DESCRIPTION, check_image_size
from multibio.toolkit.library_settings import SILENT_OPENCV_LOG, ignore_pillow_warnings

FORMATS = ("PNG", "JPEG", "PPM", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "JPEG2000", "PCX", "TGA")
"""The Pillow formats that are allowed. Pillow decodes some of the others in external programs."""
HIGH_DEPTH_FORMATS = ("PNG", "PPM", "TIFF", "JPEG2000")
ANIMATED_FORMATS = ("PNG", "GIF", "WEBP", "AVIF")
"""The later frames of a camera's JPEG (MPO) are previews, as are those of a valid TIFF."""
ANIMATED_FORMAT_SIGNATURE = re.compile(rb"\x89PNG|GIF8|RIFF....WEBP|....ftyp", re.DOTALL)
MAX_ANIMATION_PIXEL_COUNT = 250_000_000
"""Over all frames."""
HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"hevx", b"heim", b"heis", b"mif1")
BASE64_HEADER = re.compile(
    rb"""(?:\xef\xbb\xbf)?[\s"']*(?:data:[a-z]+/|(?![0-9A-Fa-f]{24})[\w+/-]{24})"""
)
"""The start of a data URL or of base64 text. Hexadecimal text does not match."""
MAX_PIXEL_MAGNITUDE = 1e18
"""The square of a larger value overflows float32."""
SOFTWARE_TAG = "multibio"
"""The EXIF `Software` value that marks a file as written by `write_image`."""


class UnknownImageFormatError(Failure):
    """A file whose content matches no format of `decode_image`."""


@ignore_pillow_warnings()
def decode_image(stream: BinaryIO, name: str) -> Array | list[Sample]:
    """Decode upright grey or RGB pixels, as uint8, uint16 or float32, or an animation's frames.

    The file's resolution is ignored, because in these formats it is usually that of a screen.
    Any error becomes a `Failure` that calls the file `name`.
    """
    try:
        header = read_header(stream)
        if not header:
            raise ValueError("the file is empty")
        is_heif = header[4:8] == b"ftyp" and header[8:12] in HEIF_BRANDS
        pixels = _decode_heif(stream) if is_heif else _decode_pixels(stream, FORMATS)
        return pixels if isinstance(pixels, list) else _convert_to_sample_dtype(pixels)
    except UnidentifiedImageError as error:
        if BASE64_HEADER.match(header):
            cause = "the file looks like base64 text; decode it first, as with `base64 --decode`"
            raise Failure(Reason.UNREADABLE, f"{name}: {cause}") from error
        cause = (
            f"not an image in a known format ({', '.join(FORMATS)}, HEIC), "
            "and no plugin has a reader for it"
        )
        raise UnknownImageFormatError(Reason.UNREADABLE, f"{name}: {cause}") from error
    except Image.DecompressionBombError as error:
        cause = f"the image is past {LIMIT_DESCRIPTION}"
        raise Failure(Reason.UNREADABLE, f"{name}: {cause}") from error
    except Exception as error:  # each decoder has its own exception types for corrupt files
        raise Failure(Reason.UNREADABLE, f"{name}: {describe_error(error)}") from error


@ignore_pillow_warnings()
def is_animation(stream: BinaryIO) -> bool:
    """Whether `decode_image` would return frames. No pixels are decoded."""
    if not ANIMATED_FORMAT_SIGNATURE.match(read_header(stream)):
        return False
    try:
        with Image.open(stream, formats=ANIMATED_FORMATS) as image:
            return _is_animated(image)
    except Exception:  # `decode_image` reports the cause
        return False


@ignore_pillow_warnings()
def extract_pixels(image: Image.Image) -> Array:
    """The upright grey or RGB pixels of `image`, which is rotated in place by its EXIF tag."""
    ImageOps.exif_transpose(image, in_place=True)
    if image.has_transparency_data and (alpha_pixels := _extract_alpha_image(image)) is not None:
        return alpha_pixels
    if image.mode in ("L", "F", "RGB") or image.mode.startswith("I"):
        return np.asarray(image)
    return np.asarray(image.convert("L" if image.mode in ("1", "LA") else "RGB"))


def has_image_shape(array: Array) -> bool:
    """Whether `array` is shaped (height, width) or (height, width, 3)."""
    return array.ndim == 2 or array.shape[2:] == (3,)


def _extract_alpha_image(image: Image.Image) -> Array | None:
    """Grey pixels, if all that is visible has one colour and only its opacity varies.

    A dark colour is shown on white, and a light one on black.
    """
    if image.mode not in ("RGBA", "LA", "P", "PA"):
        return None
    rgba = image if image.mode == "RGBA" else image.convert("RGBA")
    alpha = rgba.getchannel("A")
    min_alpha, max_alpha = alpha.getextrema()
    if min_alpha == max_alpha:
        return None
    colour_histograms = np.reshape(rgba.histogram(alpha), (4, 256))[:3]
    if np.count_nonzero(colour_histograms) > 3:
        return None
    is_dark = colour_histograms.argmax(axis=1).mean() < 128
    return ~np.asarray(alpha) if is_dark else np.asarray(alpha)


def _decode_pixels(stream: BinaryIO, formats: tuple[str, ...]) -> Array | list[Sample]:
    tiff_page = read_primary_page(stream)
    if tiff_page is not None:
        check_image_size(*tiff_page.size)
        if tiff_page.is_high_depth:
            return tiff_page.apply_photometric(_decode_with_opencv(stream))
    with Image.open(stream, formats=formats) as image:
        check_image_size(*image.size)
        if _is_animated(image):
            return _decode_frames(image)
        if _is_high_depth(image):
            pixels = _decode_with_opencv(stream)  # without the alpha channel
            if not image.has_transparency_data or (pixels != pixels[0, 0]).any():
                return pixels
        return extract_pixels(image)


def _is_animated(image: Image.Image) -> bool:
    return image.format in ANIMATED_FORMATS and getattr(image, "is_animated", False)


def _decode_frames(animation: Image.Image) -> list[Sample]:
    frame_count = animation.n_frames  # type: ignore[attr-defined]
    selected_indices = select_frame_indices(frame_count)
    frames = []
    for index in range(frame_count):
        animation.seek(index)
        # A later frame of a GIF may enlarge its canvas.
        check_frame_limits(*animation.size, frame_count, MAX_ANIMATION_PIXEL_COUNT)
        if index in selected_indices:
            pixels = _convert_to_sample_dtype(extract_pixels(animation.copy()))
            frames.append(Sample(pixels, meta={"frame": str(index)}))
    return frames


def _decode_heif(stream: BinaryIO) -> Array | list[Sample]:
    """Decode the primary image, without registering a HEIF opener in Pillow's global table."""
    with suppress(UnidentifiedImageError):  # AVIF files may have the brand mif1 too
        return _decode_pixels(stream, ("AVIF",))
    try:
        from pillow_heif import HeifImageFile
    except ImportError as error:
        raise ValueError("HEIC images need multibio's 'heic' extra") from error
    stream.seek(0)
    with HeifImageFile(stream) as image:  # type: ignore[no-untyped-call]
        check_image_size(*image.size)
        return extract_pixels(image)


def _is_high_depth(image: Image.Image) -> bool:
    """Whether `image` is a PNG or PPM with more bits per sample than Pillow would keep."""
    if image.mode == "I":
        return True
    if image.format not in ("PNG", "PPM"):
        return False
    decoder_arguments = image.tile[0].args  # type: ignore[attr-defined]
    if image.format == "PPM" and image.mode == "RGB":
        # They are (raw mode, maximum value), or only the raw mode if that maximum is 255.
        return isinstance(decoder_arguments, tuple) and decoder_arguments[1] > 255
    return decoder_arguments in ("RGB;16B", "RGBA;16B", "LA;16B")


def _decode_with_opencv(stream: BinaryIO) -> Array:
    """Decode at the file's bit depth. Pillow would reduce colour to 8 bits."""
    import cv2

    stream.seek(0)
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
    with SILENT_OPENCV_LOG:
        pixels = cv2.imdecode(np.frombuffer(stream.read(), np.uint8), flags)
    if pixels is None:
        raise ValueError("the image is damaged, or its pixel format is not supported")
    if pixels.ndim == 2:
        return pixels
    return np.ascontiguousarray(pixels[..., 2::-1])  # BGR or BGRA to RGB


def _convert_to_sample_dtype(pixels: Array) -> Array:
    """Convert to one of the dtypes that components take: uint8, uint16 or float32."""
    if pixels.dtype in (np.uint8, np.uint16):
        return pixels
    if not np.abs(pixels).max() < MAX_PIXEL_MAGNITUDE:  # NaN fails the comparison too
        raise ValueError(
            "some pixels are not finite numbers, or mark missing data with a magnitude of "
            f"{MAX_PIXEL_MAGNITUDE:g} or more"
        )
    return pixels.astype(np.float32, copy=False)


@validate_arguments
def write_image(path: FilePath, pixels: Array) -> None:
    """Save an image in the format of its suffix. It replaces only a file that multibio wrote.

    Args:
        path: The file to write.
        pixels: Grey pixels keep their bit depth. Colour of more than 8 bits is scaled to 8 bits,
            with its maximum as white.
    """
    path = Path(path)
    image_format = Image.registered_extensions().get(path.suffix.lower())
    if image_format not in FORMATS:
        raise InputError(f"{path}: unknown image format; use the suffix .png or .tif")
    if path.exists() and not _is_written_by_multibio(path):
        raise create_overwrite_error(path)
    if pixels.ndim == 3 and pixels.dtype != np.uint8:
        white_level = max(float(pixels.max()), 1)
        pixels = np.rint(pixels.clip(0) * np.float32(255 / white_level)).astype(np.uint8)
    if pixels.dtype != np.uint8 and image_format not in HIGH_DEPTH_FORMATS:
        raise InputError(
            f"{path}: {image_format} holds only 8 bits, and the pixels are {pixels.dtype}; "
            ".tif holds every bit depth"
        )
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = SOFTWARE_TAG
    stream = io.BytesIO()
    try:
        Image.fromarray(pixels).save(stream, image_format, exif=exif)
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: {error}; .tif holds every bit depth") from error
    write_file(path, stream.getvalue())


@ignore_pillow_warnings()
def _is_written_by_multibio(path: Path) -> bool:
    try:
        with Image.open(path, formats=FORMATS) as image:
            return image.getexif().get(ExifTags.Base.Software) == SOFTWARE_TAG
    except Exception:  # `write_image` writes no unreadable file
        return False
