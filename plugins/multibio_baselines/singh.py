"""Image fusion by a genetic algorithm.

It stands for the method of S. Singh et al., a baseline in Singh, Vatsa and Noore (2008). A genetic
search picks the source of each wavelet coefficient, for recognition accuracy on training data. The
search and its settings are our own.

A gene is a block of coefficients, and a mask is True at the genes that come from the first image.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import Field

from multibio import Array, Examples, Failure, Reason, Sample, State
from multibio.toolkit.activity import expand_windows, sum_windows
from multibio.toolkit.fusion import WaveletFuser
from multibio.toolkit.subsets import subsample_by_class

FITNESS_TRIALS_PER_CLASS = 400
INITIAL_DENSITY_RANGE = 0.25, 0.75
"""The range of the fraction of genes that are True in a mask of the first generation."""


def compute_auc(distances: Array, genuine: Array) -> Array:
    """For each row of `distances`, the area under the ROC curve."""
    is_impostor_by_rank = ~genuine[np.argsort(distances, axis=1)]
    closer_impostor_counts = np.cumsum(is_impostor_by_rank, axis=1)
    inversion_counts = (closer_impostor_counts * ~is_impostor_by_rank).sum(axis=1)
    return 1 - inversion_counts / (genuine.sum() * (~genuine).sum())


def search_best_mask(
    compute_fitness: Callable[[Array], Array],
    gene_count: int,
    population_size: int,
    generations: int,
) -> Array:
    """The fittest mask, by uniform crossover, mutation, and elitist selection."""
    rng = np.random.default_rng(0)
    shape = population_size, gene_count
    population = rng.random(shape) < rng.uniform(*INITIAL_DENSITY_RANGE, (population_size, 1))
    fitness = compute_fitness(population)
    for _ in range(generations):
        parent_indices = rng.integers(population_size, size=(2, population_size))
        first_parents, second_parents = population[parent_indices]
        # One draw per gene decides both its parent and whether it mutates.
        draws = rng.random(shape, np.float32)
        is_mutated = np.abs(draws - 0.5) < 1 / gene_count
        children = np.where(draws < 0.5, first_parents, second_parents) ^ is_mutated

        population = np.vstack([population, children])
        fitness = np.append(fitness, compute_fitness(children))
        survivors = np.argsort(-fitness, kind="stable")[:population_size]
        population, fitness = population[survivors], fitness[survivors]
    return population[fitness.argmax()]


class Singh(WaveletFuser):
    """Wavelet fusion in which a genetic search has chosen each coefficient's source."""

    block: int = Field(4, ge=1)
    """The side of a square of coefficients that share one gene; the paper has 1."""
    population: int = Field(40, ge=2)
    """Masks per generation."""
    generations: int = Field(60, ge=0)
    """The number of generations in the search."""

    def fit(self, examples: Examples[tuple[Sample, ...]]) -> State:
        indices = subsample_by_class(FITNESS_TRIALS_PER_CLASS, examples.genuine)
        pairs, genuine = examples.pairs[indices], examples.genuine[indices]
        distances_by_band = self._compute_gene_distances(examples.items, pairs)

        # A squared distance is a sum over genes, so one matrix product scores a whole population.
        gene_distances = np.dstack([band.reshape(len(pairs), 2, -1) for band in distances_by_band])
        first_distances, second_distances = gene_distances.swapaxes(0, 1)
        empty_mask_distances = second_distances.sum(axis=1)
        gene_effects = (first_distances - second_distances).T

        def compute_fitness(masks: Array) -> Array:
            distances = empty_mask_distances + masks.astype(np.float32) @ gene_effects
            return compute_auc(distances, genuine)

        mask = search_best_mask(
            compute_fitness, len(gene_effects), self.population, self.generations
        )
        state = {}
        start = 0
        for index, band in enumerate(distances_by_band):
            mask_shape = band.shape[2:]
            stop = start + math.prod(mask_shape)
            state[f"mask{index}"] = mask[start:stop].reshape(mask_shape)
            start = stop
        return state

    def weights(self, images: Sequence[Sample], bands: list[Array]) -> list[Array]:
        masks = [self.state[f"mask{index}"] for index in range(len(bands))]
        gene_grid = tuple(math.ceil(side / self.block) for side in bands[-1].shape[2:])
        if gene_grid != masks[-1].shape[1:]:
            height, width = images[0].data.shape[:2]
            raise Failure(
                Reason.NOT_ALIGNED,
                f"the images, of {width}x{height}, differ in size from those in training",
            )
        return [
            expand_windows(mask, self.block, band.shape)
            for mask, band in zip(masks, bands, strict=True)
        ]

    def describe(self) -> Mapping[str, Any]:
        genes = np.concatenate([mask.ravel() for mask in self.state.values()])
        return {"share_from_first_image": round(float(genes.mean()), 3)}

    def _compute_gene_distances(
        self, items: Sequence[tuple[Sample, ...]], pairs: Array
    ) -> list[Array]:
        """For each band, the pairs' squared distances by gene: (pairs, image, subbands, y, x)."""
        bands_by_item = {index: self.decompose(items[index]) for index in np.unique(pairs)}
        distances_by_band = []
        for band in range(self.levels + 1):
            distances = []
            for reference, probe in pairs:
                difference = bands_by_item[reference][band] - bands_by_item[probe][band]
                distances.append(sum_windows(difference**2, self.block))
            distances_by_band.append(np.array(distances))
        return distances_by_band
