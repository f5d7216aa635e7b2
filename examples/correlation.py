"""A complete plugin in one file: a matcher that correlates thumbnails."""

import numpy as np
from pydantic import Field

from multibio import Array, Matcher, Named, Sample, hookimpl
from multibio.toolkit.images import require_texture, resize


class Correlation(Matcher):
    """The Pearson correlation of two thumbnails."""

    takes = "image"
    direction = "similarity"

    side: int = Field(32, ge=2)
    """The side length of the square thumbnail, in pixels."""

    def extract(self, image: Sample) -> Array:
        thumbnail = resize(require_texture(image.data), (self.side, self.side))
        pixels = thumbnail.ravel()
        return (pixels - pixels.mean()) / pixels.std()

    def compare(self, reference: Array, probe: Array) -> float:
        return float(np.mean(reference * probe))


@hookimpl
def multibio_matchers() -> Named:
    return {"correlation": Correlation}
