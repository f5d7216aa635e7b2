"""The TIFF tags that the decoders ignore: which pages are previews, and whether zero is white."""

from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL.ExifTags import Base as Tag

from multibio.contracts.sample import Array

BIG_TIFF_SIGNATURE = b"II+\0"
SIGNATURES = (b"II*\0", b"MM\0*", BIG_TIFF_SIGNATURE)
HEADER_BYTES = 8
BIG_TIFF_HEADER_BYTES = 16
MAX_INSPECTED_PAGES = 32
"""How many pages are searched for a second full-size image."""

PHOTOMETRIC_WHITE_IS_ZERO = 0
PHOTOMETRIC_BLACK_IS_ZERO = 1
PHOTOMETRIC_CMYK = 5
SAMPLE_FORMAT_UNSIGNED = 1
PLANAR_SEPARATE = 2
SUBFILE_REDUCED_RESOLUTION = 1


class TiffPage(NamedTuple):
    size: tuple[int, int]
    """The width and the height."""
    bits_per_sample: int
    is_unsigned: bool
    photometric: int
    is_planar: bool
    is_preview: bool

    @property
    def is_high_depth(self) -> bool:
        """Whether uint8 cannot hold the samples. CMYK is for print, where 8 bits are enough."""
        exceeds_uint8 = self.bits_per_sample > 8 or not self.is_unsigned
        return exceeds_uint8 and self.photometric != PHOTOMETRIC_CMYK

    def apply_photometric(self, pixels: Array) -> Array:
        """Make the decoded `pixels` of a high-depth page increase with brightness."""
        if self.is_planar or 8 * pixels.itemsize < self.bits_per_sample:
            raise ValueError(
                f"a {self.bits_per_sample}-bit TIFF with separate planes, or grey with alpha, "
                "cannot be decoded; save it as grey without alpha or as interleaved RGB"
            )
        if self.photometric != PHOTOMETRIC_WHITE_IS_ZERO:
            return pixels
        return pixels.max() - pixels if pixels.dtype.kind == "f" else np.invert(pixels)


def read_primary_page(stream: BinaryIO) -> TiffPage | None:
    """The tags of a TIFF's first page, or None if `stream` is not a TIFF.

    Raises `ValueError` unless that page is the only full-size image. A later page is a preview if
    it is tagged as one, or if it is at most half as large.
    """
    header = stream.read(BIG_TIFF_HEADER_BYTES)
    if not header.startswith(SIGNATURES):
        return None
    first_page, *later_pages = islice(_iter_pages(stream, header), MAX_INSPECTED_PAGES)
    if first_page.is_preview:
        raise ValueError("the first page is only a preview, as in a raw file; export the image")
    for page in later_pages:
        if not page.is_preview and 2 * max(page.size) > max(first_page.size):
            raise ValueError("the file holds several pages; save one of them as a separate file")
    return first_page


def _iter_pages(stream: BinaryIO, header: bytes) -> Iterator[TiffPage]:
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    is_big_tiff = header.startswith(BIG_TIFF_SIGNATURE)
    tags = ImageFileDirectory_v2(header if is_big_tiff else header[:HEADER_BYTES])
    while True:
        stream.seek(tags.next)
        tags.next = 0  # `load` leaves it unchanged if the directory is truncated
        tags.load(stream)
        if Tag.ImageWidth not in tags or Tag.ImageLength not in tags:
            raise ValueError("the TIFF is damaged or truncated")
        has_separate_planes = tags.get(Tag.PlanarConfiguration) == PLANAR_SEPARATE
        sample_formats = tags.get(Tag.SampleFormat, [SAMPLE_FORMAT_UNSIGNED])
        yield TiffPage(
            size=(tags[Tag.ImageWidth], tags[Tag.ImageLength]),
            bits_per_sample=max(tags.get(Tag.BitsPerSample, [1])),
            is_unsigned=max(sample_formats) == SAMPLE_FORMAT_UNSIGNED,
            photometric=tags.get(Tag.PhotometricInterpretation, PHOTOMETRIC_BLACK_IS_ZERO),
            is_planar=has_separate_planes and tags.get(Tag.SamplesPerPixel, 1) > 1,
            is_preview=bool(tags.get(Tag.NewSubfileType, 0) & SUBFILE_REDUCED_RESOLUTION),
        )
        if not tags.next:
            return
