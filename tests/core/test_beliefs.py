from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from evidencelib import Frame
from hypothesis import given, settings, strategies as st

from multibio.toolkit import beliefs
from multibio.toolkit.beliefs import CONFLICT, GENUINE, IGNORANCE, IMPOSTOR

FREE_FRAME = Frame.dsmt(["g", "i"])
SHAFER_FRAME = Frame.dst(["g", "i"])
RULES = {
    "dempster": (beliefs.dempster, SHAFER_FRAME),
    "yager": (beliefs.yager, SHAFER_FRAME),
    "dubois_prade": (beliefs.dubois_prade, SHAFER_FRAME),
    "pcr5": (beliefs.pcr5, SHAFER_FRAME),
    "pcr6": (beliefs.pcr6, SHAFER_FRAME),
    "dsmc": (beliefs.classic_dsm, FREE_FRAME),
    "dsmh": (beliefs.hybrid_dsm, FREE_FRAME),
}
"""Each rule and its frame, under the name of evidencelib's method."""
SEEDS = st.integers(0, 10_000)


def map_elements_to_symbols(frame):
    genuine, impostor = frame.symbols()
    symbols = {GENUINE: genuine, IMPOSTOR: impostor, IGNORANCE: genuine | impostor}
    if frame is FREE_FRAME:
        symbols[CONFLICT] = genuine & impostor
    return symbols


def draw_sources(seed, frame, source_count, trial_count=1, with_zeros=False):
    """Random log masses for each source."""
    elements = list(map_elements_to_symbols(frame))
    rng = np.random.default_rng(seed)
    masses = rng.dirichlet(np.ones(len(elements)), (source_count, trial_count))
    if with_zeros:
        masses[masses == masses.min(axis=2, keepdims=True)] = 0
    with np.errstate(divide="ignore"):
        log_masses = np.log(masses / masses.sum(axis=2, keepdims=True))
    return [dict(zip(elements, source.T, strict=True)) for source in log_masses]


def to_evidencelib(masses, frame):
    symbols = map_elements_to_symbols(frame)
    return frame.mass({symbols[element]: np.exp(mass[0]) for element, mass in masses.items()})


def assert_masses_equal(masses, expected, frame):
    symbols = map_elements_to_symbols(frame)
    assert set(masses) == set(symbols)
    for element, symbol in symbols.items():
        assert np.exp(masses[element][0]) == pytest.approx(expected.mass(symbol), rel=0, abs=1e-12)


@pytest.mark.parametrize("name", RULES)
@settings(max_examples=20)
@given(SEEDS, st.integers(2, 4), st.booleans())
def test_rule_matches_evidencelib(name, seed, source_count, with_zeros):
    rule, frame = RULES[name]
    sources = draw_sources(seed, frame, source_count, with_zeros=with_zeros)
    first, *others = (to_evidencelib(source, frame) for source in sources)
    assert_masses_equal(rule(sources), getattr(first, name)(*others), frame)


@given(SEEDS, st.integers(2, 4))
def test_hybrid_rule_in_shafers_model_matches_evidencelib(seed, source_count):
    sources = draw_sources(seed, FREE_FRAME, source_count)
    first, *others = (to_evidencelib(source, FREE_FRAME) for source in sources)
    expected = first.dsmh(*others, model=SHAFER_FRAME)
    assert_masses_equal(beliefs.hybrid_dsm(sources, "shafer"), expected, SHAFER_FRAME)


@pytest.mark.parametrize("rate", [0, 0.3, 1])
def test_discounting_matches_evidencelib(rate):
    (source,) = draw_sources(0, SHAFER_FRAME, 1)
    expected = to_evidencelib(source, SHAFER_FRAME).discount(1 - rate)
    assert_masses_equal(beliefs.discount_masses(source, rate), expected, SHAFER_FRAME)


@pytest.mark.parametrize("name", RULES)
def test_rule_ignores_source_order_and_missing_sources(name):
    rule, frame = RULES[name]
    first, second, third = draw_sources(0, frame, 3, trial_count=5)
    missing = {element: np.full(5, np.nan) for element in first}
    expected = list(rule([first, second, third]).values())
    np.testing.assert_allclose(list(rule([third, missing, first, second]).values()), expected)
    np.testing.assert_allclose(np.exp(expected).sum(axis=0), 1)
    assert np.isnan(list(rule([missing, missing]).values())).all()


def test_masses_that_underflow_floats_keep_their_ratio():
    sources = [beliefs.build_bayesian_masses(np.array([llr])) for llr in (5000.0, -4990.0)]
    assert beliefs.compute_log_ratio(beliefs.dempster(sources)) == pytest.approx(10)
    assert beliefs.compute_log_ratio(beliefs.pcr5(sources)) == pytest.approx(0)


@pytest.mark.parametrize(
    "rule", [beliefs.pcr5, partial(beliefs.pcr6, weights=[1, 1])], ids=["pcr5", "weighted pcr6"]
)
def test_pcr_matches_exact_arithmetic_on_masses_that_underflow_floats(rule):
    m1, m2 = Fraction(1, 10**400), Fraction(1, 10**500)
    genuine_mass = m1 * m2 + m1**2 * (1 - m2) / (m1 + 1 - m2) + m2**2 * (1 - m1) / (m2 + 1 - m1)
    expected = np.log(float(genuine_mass * 10**800)) - 800 * np.log(10)
    sources = [
        beliefs.build_bayesian_masses(np.array([-exponent * np.log(10)])) for exponent in (400, 500)
    ]
    assert rule(sources)[GENUINE] == pytest.approx(expected, rel=1e-12)
