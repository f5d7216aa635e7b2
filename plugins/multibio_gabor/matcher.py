"""The 2D log polar Gabor matcher of Singh, Vatsa and Noore (2008), section 6.2.

Phase bits are compared by Hamming distance over a few shifts. The authors mention a neural network
but do not describe it; in its place, training selects the most discriminative bits.
"""

from functools import cached_property
from typing import Annotated, ClassVar, Literal, Self

import cv2
import numpy as np
from pydantic import Field, model_validator

from multibio import Array, Examples, Matcher, Sample, State, Templates
from multibio.toolkit.images import require_texture, resize
from multibio.toolkit.subsets import subsample_by_class
from multibio_gabor.transform import (
    POLAR_SHAPE,
    WORD_BITS,
    compute_responses,
    encode_phase,
    pack_bits,
    to_log_polar,
    unpack_bits,
)

DEFAULT_SHAPE = (128, 96)
"""The shape of every stored node that has no `shape`, so it must not change."""
MARGIN_WORDS = 4
"""The border of a code, into which shifts extend. It also absorbs the FFT's wrap-around."""
MAX_TRIALS_PER_CLASS = 300
"""The number of genuine, and of impostor, training trials from which the bits are selected."""
SEPARATION_SIGMA_WORDS = 2
"""The σ, in compared words, of the Gaussian that smooths the noisy per-bit separations."""
MAX_VECTORIZED_PAIR_COUNT = 8
"""Up to this many pairs are compared with numpy, so that a verification does not load numba."""

PatchCount = Annotated[int, Field(ge=1, le=8)]
SideLength = Annotated[int, Field(ge=32, le=512, multiple_of=2)]


class LogPolarGabor(Matcher):
    """Log-Gabor phase bits, compared by Hamming distance at the best small shift.

    It takes aligned crops of any size, resizes them to `shape`, and ignores their masks.
    """

    direction = "distance"
    takes: ClassVar[str | None] = "image"

    # The default is not serialized, so templates keep the hashes that they have without `shape`.
    shape: tuple[SideLength, SideLength] = Field(
        DEFAULT_SHAPE, exclude_if=lambda shape: shape == DEFAULT_SHAPE
    )
    """The even height and width, in pixels, to which an image is resized."""
    grid: Literal["cartesian", "polar"] = "cartesian"
    """The grid on which the filters run. The paper's polar grid is shifted in angle only."""
    wavelengths: tuple[Annotated[float, Field(ge=2)], ...] = Field((4, 7, 12, 20), min_length=1)
    """The filters' wavelengths, in pixels of the resized image."""
    orientations: int = Field(8, ge=1)
    """The number of filters per wavelength."""
    shift: int = Field(2, ge=0, le=MARGIN_WORDS)
    """The maximum shift, in steps of two pixels."""
    patches: tuple[PatchCount, PatchCount] = (4, 3)
    """The rows and columns of patches, each of which is shifted independently."""
    keep: float = Field(0.7, gt=0, le=1)
    """The fraction of bits that training selects; 1 needs no training."""

    @model_validator(mode="after")
    def _check_word_size(self) -> Self:
        if self._bit_count > WORD_BITS:
            raise ValueError(
                f"the number of wavelengths ({len(self.wavelengths)}) times orientations "
                f"({self.orientations}) must be at most {WORD_BITS // 2}"
            )
        return self

    @property
    def learns(self) -> bool:
        return self.keep < 1

    def extract(self, image: Sample) -> Array:
        pixels = resize(require_texture(image.data), self.shape)
        padding = 2 * MARGIN_WORDS
        if self.grid == "polar":
            pixels = np.pad(to_log_polar(pixels), [(0, 0), (padding, padding)], "wrap")
            pixels = np.pad(pixels, [(padding, padding), (0, 0)], "symmetric")
        else:
            pixels = cv2.copyMakeBorder(
                pixels, padding, padding, padding, padding, cv2.BORDER_REFLECT
            )
        responses = compute_responses(pixels, self.wavelengths, self.orientations)
        return encode_phase(responses.reshape(len(responses), -1))

    def fit(self, examples: Examples[Array]) -> State:
        """Select the bits whose impostor mismatch rate most exceeds their genuine mismatch rate."""
        trial_indices = subsample_by_class(MAX_TRIALS_PER_CLASS, examples.genuine)
        genuine = examples.genuine[trial_indices]
        word_indices = self._compared_word_indices
        mismatch_words = [
            (examples.items[reference] ^ examples.items[probe])[word_indices]
            for reference, probe in examples.pairs[trial_indices]
        ]
        mismatches = unpack_bits(np.array(mismatch_words))[..., : self._bit_count]
        impostor_rates = mismatches[~genuine].mean(axis=0, dtype=np.float32)
        genuine_rates = mismatches[genuine].mean(axis=0, dtype=np.float32)
        separations = cv2.GaussianBlur(
            impostor_rates - genuine_rates, (0, 0), SEPARATION_SIGMA_WORDS
        )
        is_selected = np.zeros((*word_indices.shape, WORD_BITS), bool)
        is_selected[..., : self._bit_count] = separations >= np.quantile(separations, 1 - self.keep)
        return {"masks": pack_bits(is_selected)}

    def compare(self, reference: Array, probe: Array) -> float:
        return self.compare_pairs([reference], [probe], np.zeros((1, 2), int))[0]

    def compare_pairs(self, references: Templates, probes: Templates, pairs: Array) -> Array:
        word_indices, masks, patch_bounds = self._words_by_patch
        if len(pairs) <= MAX_VECTORIZED_PAIR_COUNT:
            mismatch_counts = np.array(
                [self._count_mismatches(references[row], probes[column]) for row, column in pairs]
            )
        else:
            from multibio.toolkit.hamming import compute_shifted_hamming  # it imports numba

            references, probes = np.asarray(references), np.asarray(probes)
            mismatch_counts = compute_shifted_hamming(
                references, probes, pairs, word_indices, masks, patch_bounds, self._shift_offsets
            )
        return mismatch_counts / np.bitwise_count(masks).sum()

    def _count_mismatches(self, reference: Array, probe: Array) -> int:
        """Return what `compute_shifted_hamming` does for one pair. No patch is empty."""
        word_indices, masks, patch_bounds = self._words_by_patch
        shifted_probe = probe[word_indices + self._shift_offsets[:, None]]
        word_counts = np.bitwise_count((reference[word_indices] ^ shifted_probe) & masks)
        patch_counts = np.add.reduceat(word_counts, patch_bounds[:-1], axis=1, dtype=int)
        return patch_counts.min(axis=0).sum()

    @property
    def _bit_count(self) -> int:
        """The number of bits that each word uses."""
        return 2 * len(self.wavelengths) * self.orientations

    @property
    def _code_shape(self) -> tuple[int, int]:
        """The rows and columns of words in a code, margins included."""
        height, width = POLAR_SHAPE if self.grid == "polar" else self.shape
        return height // 2 + 2 * MARGIN_WORDS, width // 2 + 2 * MARGIN_WORDS

    @property
    def _compared_word_indices(self) -> Array:
        """The grid of compared reference words: every second one, since neighbours correlate."""
        indices = np.arange(np.prod(self._code_shape)).reshape(self._code_shape)
        return indices[MARGIN_WORDS:-MARGIN_WORDS:2, MARGIN_WORDS:-MARGIN_WORDS:2]

    @cached_property
    def _words_by_patch(self) -> tuple[Array, Array, Array]:
        """The compared words' indices and bit masks, sorted by patch, and the patches' bounds."""
        word_indices = self._compared_word_indices
        if self.learns:
            masks = self.state["masks"]
        else:
            masks = np.full(word_indices.shape, 2**self._bit_count - 1, np.uint64)

        row_count, column_count = self.patches
        y, x = np.indices(word_indices.shape)
        patch_rows = y * row_count // word_indices.shape[0]
        patch_columns = x * column_count // word_indices.shape[1]
        patch_indices = (patch_rows * column_count + patch_columns).ravel()
        order = np.argsort(patch_indices, kind="stable")
        bounds = np.searchsorted(patch_indices[order], np.arange(row_count * column_count + 1))
        return word_indices.ravel()[order], masks.ravel()[order], bounds

    @cached_property
    def _shift_offsets(self) -> Array:
        """The shifts that each patch tries, as offsets into a flat code."""
        shift_y, shift_x = np.mgrid[-self.shift : self.shift + 1, -self.shift : self.shift + 1]
        if self.grid == "polar":
            is_tried = shift_y == 0
        else:
            is_tried = np.hypot(shift_y, shift_x) <= self.shift + 0.5
        return (shift_y * self._code_shape[1] + shift_x)[is_tried]
