"""The contract of a pooler: the method by which an attempt's several samples give one score."""

from abc import abstractmethod
from typing import ClassVar

from multibio.contracts.components import Quality
from multibio.contracts.sample import Array, Sample

DEFAULT_POOLER = "likelihood"


class Pooler(Quality):
    """Selects the frames of an attempt, and pools the scores of its pairs of samples.

    An *instance* is one finger, eye or hand. The samples of one instance are its *frames*.
    """

    frame_count: ClassVar[int] = 4
    """The most frames of one position that are used."""

    @abstractmethod
    def measure(self, image: Sample) -> Array:
        """Return the quality of an unprocessed sample, as one positive number. It must be cheap."""

    @abstractmethod
    def rank(self, qualities: Array, count: int) -> Array:
        """Return the indices of all frames, in the order in which to try them for `count` frames.

        `qualities` are in the order of capture.
        """

    @abstractmethod
    def pool(self, llrs: Array, instances: Array, max_instance_count: int) -> Array:
        """Return one log-likelihood ratio per trial, which is decided at a single pair's threshold.

        Args:
            llrs: Shaped (trials, references, probes), with NaN for a pair without a score.
            instances: Shaped (trials, probes). Frames of one instance have one number, from 0 on.
            max_instance_count: The maximum number of instances of one subject.
        """
