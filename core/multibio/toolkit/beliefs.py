"""Belief masses on {genuine, impostor} and the rules that combine them.

The DSm and PCR rules are those of Dezert and Smarandache. Every rule takes each source's log masses
and returns the combined log masses, one per trial. They are logs because at a false match rate of
0.01% the masses that decide a trial would round to 0 or 1. A source that is NaN in a trial is left
out of it, and a trial without sources gets NaN.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from itertools import product
from operator import add, and_, mul
from typing import Literal

import numpy as np

from multibio.contracts.sample import Array
from multibio.toolkit.logs import Number, evaluate_in_log_domain

# An element is a bit set of the Venn regions that it covers: only genuine, both, only impostor.
GENUINE = 0b110
IMPOSTOR = 0b011
CONFLICT = GENUINE & IMPOSTOR
IGNORANCE = GENUINE | IMPOSTOR
REGION_COUNT = 3
ELEMENT_NAMES = {
    GENUINE: "genuine",
    IMPOSTOR: "impostor",
    CONFLICT: "conflict",
    IGNORANCE: "ignorance",
}
"""Each element's name among the details of an `Evidence`."""

type Masses = Mapping[int, Array]
"""Log masses by element. An element that is left out has no mass."""
DsmModel = Literal["free", "shafer"]
"""Whether genuine ∩ impostor may hold mass, or is empty."""

type _LinearMasses = dict[int, Number]
"""Masses by element, as numbers that are added and multiplied directly."""
type _PresentSources = Mapping[int, _LinearMasses]
"""The masses of the sources that are not NaN, by source index."""


def build_bayesian_masses(log_ratio: Array) -> Masses:
    """Log masses on genuine and impostor alone, from each trial's `log_ratio` of the two."""
    log_normalizer = np.log1p(np.exp(-np.abs(log_ratio)))
    return {
        GENUINE: np.minimum(log_ratio, 0) - log_normalizer,
        IMPOSTOR: np.minimum(-log_ratio, 0) - log_normalizer,
    }


def compute_log_ratio(masses: Masses) -> Array:
    """Each trial's log m(genuine) / m(impostor)."""
    return masses[GENUINE] - masses[IMPOSTOR]


def to_named_masses(masses: Masses) -> dict[str, Array]:
    """Convert log masses to linear masses by element name, for the details of an `Evidence`."""
    return {ELEMENT_NAMES[element]: np.exp(mass) for element, mass in masses.items()}


def discount_masses(masses: Masses, rate: float) -> Masses:
    """Shafer's discounting of one source's log masses.

    The fraction `rate`, which is 1 - reliability, moves to the ignorance.
    """
    is_missing = np.isnan(next(iter(masses.values())))
    with np.errstate(divide="ignore", invalid="ignore"):
        discounted = {element: mass + np.log1p(-rate) for element, mass in masses.items()}
        ignorance = np.where(is_missing, np.nan, np.log(rate))
        if IGNORANCE in discounted:
            ignorance = np.logaddexp(discounted[IGNORANCE], ignorance)
    return discounted | {IGNORANCE: ignorance}


def classic_dsm(sources: Sequence[Masses]) -> Masses:
    """DSmC, the conjunctive rule: each product of masses goes to its elements' intersection."""
    return evaluate_in_log_domain(_combine_conjunctively, sources)


def hybrid_dsm(sources: Sequence[Masses], model: DsmModel = "free") -> Masses:
    """DSmH, the hybrid rule, under `model`.

    In the free model it is DSmC. In Shafer's model a product that falls on the empty genuine ∩
    impostor goes to the union of its elements (S3) or, if that is empty too, to the ignorance (S2).
    """
    if model == "free":
        return classic_dsm(sources)
    return evaluate_in_log_domain(_move_conflict_to_unions, sources)


def dubois_prade(sources: Sequence[Masses]) -> Masses:
    """Dubois and Prade's rule: a conflicting product goes to its elements' union.

    That is DSmH in Shafer's model.
    """
    return hybrid_dsm(sources, "shafer")


def yager(sources: Sequence[Masses]) -> Masses:
    """Yager's rule: the conjunctive rule, with the conflict moved to the ignorance."""
    return evaluate_in_log_domain(_move_conflict_to_ignorance, sources)


def dempster(sources: Sequence[Masses]) -> Masses:
    """Dempster's rule: the conjunctive rule, normalised without the conflict."""
    return evaluate_in_log_domain(_discard_conflict, sources)


def pcr5(sources: Sequence[Masses]) -> Masses:
    """Proportional conflict redistribution, PCR5.

    A conflicting product goes back to its elements, in proportion to the product of each one's
    masses.
    """
    return evaluate_in_log_domain(partial(_combine_by_pcr, pool=mul, weights=None), sources)


def pcr6(sources: Sequence[Masses], weights: Sequence[float] | None = None) -> Masses:
    """Proportional conflict redistribution, PCR6.

    A conflicting product goes back to its elements, in proportion to the sum of each one's masses.
    Each source's share may be scaled by `weights`, after which the masses are normalised.

    For two sources this is PCR5. Like PCR5, its cost grows exponentially with their number.
    """
    if weights is not None and not any(weights):
        return dempster(sources)
    return evaluate_in_log_domain(partial(_combine_by_pcr, pool=add, weights=weights), sources)


def _add_mass(masses: _LinearMasses, element: int, mass: Number) -> None:
    masses[element] = masses[element] + mass if element in masses else mass


def _normalize_masses(masses: _LinearMasses) -> _LinearMasses:
    total = reduce(add, masses.values())
    return {element: mass / total for element, mass in masses.items()}


def _combine_conjunctively(sources: _PresentSources) -> _LinearMasses:
    """Multiply one mass of each source in every way, and add each product to the intersection."""
    combined, *remaining_sources = sources.values()
    for source in remaining_sources:
        products: _LinearMasses = {}
        for element, mass in combined.items():
            for source_element, source_mass in source.items():
                _add_mass(products, element & source_element, mass * source_mass)
        combined = products
    return combined


def _move_conflict_to_ignorance(sources: _PresentSources) -> _LinearMasses:
    combined = _combine_conjunctively(sources)
    if CONFLICT in combined:
        _add_mass(combined, IGNORANCE, combined.pop(CONFLICT))
    return combined


def _discard_conflict(sources: _PresentSources) -> _LinearMasses:
    combined = _combine_conjunctively(sources)
    combined.pop(CONFLICT, None)
    return _normalize_masses(combined)


def _move_conflict_to_unions(sources: _PresentSources) -> _LinearMasses:
    """The conjunctive rule, with each conflicting product moved to its elements' union."""
    packed_sources = {}
    for index, masses in sources.items():
        packed_sources[index] = {_pack_element(element): mass for element, mass in masses.items()}

    combined: _LinearMasses = {}
    for packed, mass in _combine_conjunctively(packed_sources).items():
        intersection = packed & IGNORANCE
        union = (packed >> REGION_COUNT) ^ IGNORANCE
        if intersection != CONFLICT:
            _add_mass(combined, intersection, mass)
        elif union != CONFLICT:
            _add_mass(combined, union, mass)
        else:
            _add_mass(combined, IGNORANCE, mass)
    return combined


def _pack_element(element: int) -> int:
    """Put the element's complement in the bits above it.

    By De Morgan's law, the AND of packed elements holds their intersection in its low bits, and
    the complement of their union above.
    """
    complement = element ^ IGNORANCE
    return element | (complement << REGION_COUNT)


def _combine_by_pcr(
    sources: _PresentSources,
    pool: Callable[[Number, Number], Number],
    weights: Sequence[float] | None,
) -> _LinearMasses:
    """PCR5 or PCR6. `pool` combines the masses that several sources put on one element."""
    combined: _LinearMasses = {}
    for factors in product(*(masses.items() for masses in sources.values())):
        elements, masses = zip(*factors, strict=True)
        mass_product = reduce(mul, masses)
        intersection = reduce(and_, elements)
        if intersection != CONFLICT:
            _add_mass(combined, intersection, mass_product)
            continue

        shares = _pool_by_element(elements, masses, pool)
        mass_per_share = mass_product / reduce(add, shares.values())
        if weights is not None:
            weighted = [mass * weights[index] for index, mass in zip(sources, masses, strict=True)]
            shares = _pool_by_element(elements, weighted, add)
        for element, share in shares.items():
            _add_mass(combined, element, mass_per_share * share)
    return combined if weights is None else _normalize_masses(combined)


def _pool_by_element(
    elements: Sequence[int], masses: Sequence[Number], pool: Callable[[Number, Number], Number]
) -> _LinearMasses:
    pooled: _LinearMasses = {}
    for element, mass in zip(elements, masses, strict=True):
        pooled[element] = pool(pooled[element], mass) if element in pooled else mass
    return pooled
