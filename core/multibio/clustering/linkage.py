"""Agglomerative clustering along a sparse set of links, which propose merges, strongest first.

The first rounds are complete linkage: all pairs between two clusters must be accepted. They build
pure cores, so that two groups cannot both grow around a wrong link that is stronger than their own.
The others are average linkage: the mean margin of those pairs must be at least 0.
"""

from collections.abc import Callable
from itertools import count

import numpy as np

from multibio.contracts.sample import Array
from multibio.engine.executors.threads import Progress

MAX_REPRESENTATIVES = 8
"""A merge is decided by all pairs of up to this many samples of each cluster."""
MAX_MARGIN_LLR = 6.0
"""A pair counts for at most this much, so that one extreme score cannot outweigh many rejects."""
MAX_COMPLETE_LINKAGE_ROUNDS = 8
"""That suffices for cores. In a large group of noisy samples, further rounds mostly reject."""


def merge_clusters(
    labels: Array,
    links: Array,
    is_seed: Array,
    compute_margins: Callable[[Array], Array],
    progress: Progress | None = None,
) -> Array:
    """Return each sample's cluster label after all merges. A label is one of the cluster's rows.

    Args:
        labels: Each sample's label so far.
        links: Pairs of rows, strongest first.
        is_seed: For each link, whether it may join two single samples.
        compute_margins: From pairs of rows to each pair's score minus its threshold.
        progress: It counts the links that are settled.
    """
    sample_count = len(labels)
    for reduction, rounds in [(np.minimum, range(MAX_COMPLETE_LINKAGE_ROUNDS)), (np.add, count())]:
        open_links = np.arange(len(links))
        for _ in rounds:
            sizes = np.bincount(labels, minlength=sample_count)
            open_links = open_links[np.not_equal(*labels[links[open_links]].T)]
            if progress:
                progress("Merging clusters", len(links) - len(open_links), len(links))
            ends = labels[links[open_links]]
            is_eligible = is_seed[open_links] | (sizes[ends].sum(axis=1) > 2)
            if not is_eligible.any():
                break

            proposals = _propose_merges(ends[is_eligible], sizes)
            is_accepted = sizes[proposals].sum(axis=1) == 2  # their only pair is a seed
            pairs, starts = _pair_representatives(proposals[~is_accepted], labels, sizes)
            margins = np.minimum(compute_margins(pairs), MAX_MARGIN_LLR)
            is_accepted[~is_accepted] = reduction.reduceat(margins, starts) >= 0

            rejected_codes = _encode_pairs(proposals[~is_accepted], sample_count)
            open_links = open_links[~np.isin(_encode_pairs(ends, sample_count), rejected_codes)]
            new_labels = np.arange(sample_count)
            sources, targets = proposals[is_accepted].T
            new_labels[sources] = targets
            labels = new_labels[labels]
    return labels


def _propose_merges(ends: Array, sizes: Array) -> Array:
    """Return (source, target) labels, given the labels at the two `ends` of each link.

    A cluster moves along its strongest link, to a larger cluster or to an equal one whose strongest
    link it is too. No target moves in the same round, since that would chain unchecked merges.
    """
    clusters, first_positions = np.unique(ends, return_index=True)
    partners = ends[:, ::-1].ravel()[first_positions]
    partner_by_label = np.full(len(sizes), -1)
    partner_by_label[clusters] = partners
    is_mutual = partner_by_label[partners] == clusters
    is_tie_winner = is_mutual & (sizes[clusters] == sizes[partners]) & (clusters > partners)
    is_source = (sizes[clusters] < sizes[partners]) | is_tie_winner
    is_source &= ~np.isin(partners, clusters[is_source])
    return np.column_stack([clusters, partners])[is_source]


def _pair_representatives(proposals: Array, labels: Array, sizes: Array) -> tuple[Array, Array]:
    """Return the pairs of rows that decide `proposals`, and the index of each one's first pair.

    A cluster's representatives are spaced evenly over its rows.
    """
    rows_by_cluster = np.argsort(labels, kind="stable")
    cluster_starts = np.cumsum(sizes) - sizes
    representative_counts = np.minimum(sizes[proposals], MAX_REPRESENTATIVES)
    pair_counts = representative_counts.prod(axis=1)
    proposal_indices = np.arange(len(proposals)).repeat(pair_counts)
    pair_starts = np.cumsum(pair_counts) - pair_counts
    pair_numbers = np.arange(pair_counts.sum()) - pair_starts[proposal_indices]

    clusters, counts = proposals[proposal_indices], representative_counts[proposal_indices]
    representative_numbers = np.column_stack(np.divmod(pair_numbers, counts[:, 1]))
    offsets = representative_numbers * sizes[clusters] // counts
    return np.sort(rows_by_cluster[cluster_starts[clusters] + offsets], axis=1), pair_starts


def _encode_pairs(pairs: Array, label_count: int) -> Array:
    """Return one number for each unordered pair of labels."""
    return np.minimum(*pairs.T) * label_count + np.maximum(*pairs.T)
