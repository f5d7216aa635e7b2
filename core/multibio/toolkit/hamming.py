"""Hamming distances between bit codes that are packed in uint64 words, with masks and shifts.

`references` and `probes` hold one code a row, and each row of `pairs` indexes one of each.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from multibio.contracts.sample import Array
from multibio.toolkit.kernels import inner_kernel, kernel


@intrinsic
def popcount(typing_context: Any, word: Any) -> Any:
    """The number of set bits in a uint64, as one instruction. For use inside numba kernels."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.uint64(types.uint64), generate_code


@kernel()
def compute_hamming(references: Array, probes: Array, pairs: Array) -> Array:
    """For each pair of codes, the number of bits that differ."""
    if references.shape[1] != probes.shape[1]:
        raise ValueError("the reference and probe codes differ in length")
    distances = np.empty(len(pairs))
    for trial in range(len(pairs)):
        reference, probe = np.uint64(pairs[trial, 0]), np.uint64(pairs[trial, 1])
        distance = np.uint64(0)
        for word in range(references.shape[1]):
            distance += popcount(references[reference, word] ^ probes[probe, word])
        distances[trial] = np.int64(distance)
    return distances


def compute_shifted_hamming(
    references: Array,
    probes: Array,
    pairs: Array,
    words: Array,
    masks: Array,
    patches: Array,
    shifts: Array,
) -> Array:
    """For each pair of codes, the number of bits that differ when each patch takes its best shift.

    Patch k is the reference's `words[patches[k]:patches[k + 1]]`, and in each word the bits that
    `masks` sets. Each of `shifts` moves a patch along the probe's code by that many words; the
    caller pads the codes so that no shift goes out of bounds.
    """
    # Words are gathered once for each code, so that the counting runs on contiguous vectors.
    used_references, reference_indices = np.unique(pairs[:, 0], return_inverse=True)
    gathered_references = references[used_references].take(words, axis=1) & masks
    order = np.argsort(pairs[:, 1])
    distances = np.empty(len(pairs))
    distances[order] = _compare_in_probe_order(
        gathered_references,
        probes,
        reference_indices[order],
        pairs[order, 1],
        words,
        masks,
        patches,
        shifts,
    )
    return distances


@kernel()
def _compare_in_probe_order(
    gathered_references: Array,
    probes: Array,
    reference_indices: Array,
    probe_indices: Array,
    words: Array,
    masks: Array,
    patches: Array,
    shifts: Array,
) -> Array:
    """The trials are sorted by probe, so each probe's shifted copies are gathered once."""
    shifted_probe = np.empty((len(shifts), len(words)), np.uint64)
    distances = np.empty(len(probe_indices))
    for trial in range(len(probe_indices)):
        if trial == 0 or probe_indices[trial] != probe_indices[trial - 1]:
            probe = probes[probe_indices[trial]]
            for row in range(len(shifts)):
                _gather_words(probe, words, masks, shifts[row], shifted_probe[row])
        reference = gathered_references[reference_indices[trial]]
        distances[trial] = _sum_best_patch_distances(reference, shifted_probe, patches)
    return distances


@inner_kernel()
def _gather_words(code: Array, words: Array, masks: Array, shift: int, out: Array) -> None:
    """Copy a code's masked `words`, moved by `shift`, to `out`."""
    for index in range(len(words)):
        # An unsigned index spares numba's check for a negative one.
        out[index] = code[np.uint64(words[index] + shift)] & masks[index]


@inner_kernel()
def _sum_best_patch_distances(reference: Array, shifted_probe: Array, patches: Array) -> np.uint64:
    """The differing bits, summed over patches that each take their best row of `shifted_probe`."""
    total = np.uint64(0)
    for patch in range(len(patches) - 1):
        min_distance = np.uint64(1 << 62)
        for row in range(len(shifted_probe)):
            distance = np.uint64(0)
            for word in range(np.uint64(patches[patch]), np.uint64(patches[patch + 1])):
                distance += popcount(reference[word] ^ shifted_probe[row, word])
            min_distance = min(min_distance, distance)
        total += min_distance
    return total


@kernel()
def compute_rotated_hamming(
    references: Array, probes: Array, pairs: Array, max_rotation: int, min_bits: int
) -> Array:
    """For each pair of masked circular codes, the bits that differ and the bits compared.

    A code is two rows of words: its bits, and its validity mask. The probe rotates by up to
    `max_rotation` words each way. Among the rotations that compare at least `min_bits`, the best is
    the one whose agreement is the most standard deviations above chance.

    The result is shaped (pairs, 2). Both counts are 0 if no rotation compares `min_bits`.
    """
    length = references.shape[2]
    if references.shape[1:] != probes.shape[1:] or probes.shape[1] != 2 or max_rotation > length:
        raise ValueError("all codes must have one shape, (2, words), with words >= max_rotation")
    counts = np.zeros((len(pairs), 2))
    wrapped_words = np.arange(-max_rotation, length + max_rotation) % length
    wrapped_probe = np.empty((2, len(wrapped_words)), np.uint64)
    for trial in range(len(pairs)):
        reference, probe = references[pairs[trial, 0]], probes[pairs[trial, 1]]
        for index, word in enumerate(wrapped_words):
            wrapped_probe[0, index] = probe[0, word]
            wrapped_probe[1, index] = probe[1, word]
        best_agreement = -np.inf
        for start in range(2 * max_rotation + 1):
            differing, compared = _count_masked_bits(
                reference[0], reference[1], wrapped_probe[0, start:], wrapped_probe[1, start:]
            )
            agreement = (compared - 2 * differing) / np.sqrt(max(compared, 1))
            if compared >= min_bits and agreement > best_agreement:
                best_agreement = agreement
                counts[trial, 0] = differing
                counts[trial, 1] = compared
    return counts


@inner_kernel()
def _count_masked_bits(
    reference_bits: Array, reference_mask: Array, probe_bits: Array, probe_mask: Array
) -> tuple[int, int]:
    """The bits that differ and the bits compared, among those valid in both codes."""
    differing = compared = np.uint64(0)
    for word in range(len(reference_bits)):
        joint_mask = reference_mask[word] & probe_mask[word]
        differing += popcount((reference_bits[word] ^ probe_bits[word]) & joint_mask)
        compared += popcount(joint_mask)
    return int(np.int64(differing)), int(np.int64(compared))
