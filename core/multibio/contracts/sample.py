"""The values that flow through the per-sample half of a graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]
type Json = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Sample:
    """One modality of one capture: an image, an embedding or another array.

    Pixels come as stored: uint8, uint16 or float32, shaped (height, width) or, for RGB,
    (height, width, 3). Treat `data` as read-only, since other nodes share it.
    """

    data: Array
    """The pixels, or the other values of the sample."""
    mask: Array | None = None
    """True where `data` is valid. None means everywhere."""
    id: str = ""
    """The id of the capture, for messages."""
    meta: Mapping[str, str] = field(default_factory=dict)
    """The manifest row's metadata, such as a resolution or a pose."""
    notes: Mapping[str, Any] = field(default_factory=dict)
    """Results of the node that produced this sample, such as a transform or fusion weights."""

    def derive(self, data: Array, mask: Array | None = None, **notes: Any) -> Sample:
        """Return a processed version of this sample, with the same id and metadata."""
        return replace(self, data=data, mask=mask, notes=notes)


@dataclass(frozen=True, eq=False)
class Examples[T]:
    """What a per-sample component is fitted on: the training samples that reached it.

    An item is a template for a matcher, and the tuple of the node's inputs for the other kinds.
    """

    items: Sequence[T]
    """One item per training sample."""
    subjects: Array
    """One integer per item, equal for the items of one subject."""
    pairs: Array
    """The training trials among the items: (trials, 2) indices of reference and probe."""

    @property
    def genuine(self) -> Array:
        """For each pair, whether both sides are of one subject."""
        return self.subjects[self.pairs[:, 0]] == self.subjects[self.pairs[:, 1]]
