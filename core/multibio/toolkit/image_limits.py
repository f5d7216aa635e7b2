"""The size limit of images, which a reader checks against a file's header before it decodes."""

MAX_PIXEL_COUNT = 120_000_000
MAX_SIDE_PIXELS = 65_535
LIMIT_DESCRIPTION = (
    f"the limit of {MAX_PIXEL_COUNT // 10**6} megapixels, and {MAX_SIDE_PIXELS:,} pixels on a side"
)


def check_image_size(width: int, height: int) -> None:
    """Raise `ValueError` if an image of `width` by `height` pixels exceeds the limit."""
    if width * height > MAX_PIXEL_COUNT or max(width, height) > MAX_SIDE_PIXELS:
        raise ValueError(f"an image of {width}x{height} is past {LIMIT_DESCRIPTION}")
