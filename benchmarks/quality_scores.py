"""Quality-dependent fusion of synthetic scores, compared with their true likelihood ratio.

    python benchmarks/quality_scores.py [--seed N] [--rules A,B]

Each source's scores are Gaussian, with a mean and a standard deviation that depend on its quality,
which is uniform from 0 to 1. The table has the FNMR in % at an FMR of 0.1%.
"""

import argparse
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from markdown_table import print_header, print_row
from scipy.stats import norm

import multibio
from multibio import Array

FMR = 0.001
QUALITY_COLUMNS = {"a": "qa", "b": "qb"}


class ScoreModel(NamedTuple):
    """Functions from qualities to the distributions of the two classes' scores."""

    genuine: Callable[[Array], Any]
    impostor: Callable[[Array], Any]


CASES = {
    "Poor samples are noisy": ScoreModel(
        genuine=lambda quality: norm(4, 2.5 - 2 * quality),
        impostor=lambda quality: norm(0, 2.5 - 2 * quality),
    ),
    "Poor samples match less": ScoreModel(
        genuine=lambda quality: norm(0.5 + 4.5 * quality, 1),
        impostor=lambda quality: norm(0, 1.8 - 1.3 * quality),
    ),
    "Poor samples match anyone": ScoreModel(
        genuine=lambda quality: norm(2.5 + 1.5 * quality, 1.2 - 0.7 * quality),
        impostor=lambda quality: norm(2 - 2 * quality, 1.3 - quality),
    ),
    "Genuine scores spread": ScoreModel(
        genuine=lambda quality: norm(1 + 4 * quality, 2 - 1.5 * quality),
        impostor=lambda quality: norm(0, 0.6 + 0.4 * quality),
    ),
    "Impostor scores spread": ScoreModel(
        genuine=lambda quality: norm(2, 0.3),
        impostor=lambda quality: norm(0, 1.6 - 1.3 * quality),
    ),
    "A sudden failure": ScoreModel(
        genuine=lambda quality: norm(3.5 * (quality > 0.3), 2.5 - 1.8 * (quality > 0.3)),
        impostor=lambda quality: norm(0, 2.5 - 1.8 * (quality > 0.3)),
    ),
}


def generate_trials(
    model: ScoreModel, rng: np.random.Generator, genuine_count: int, impostor_count: int
) -> tuple[dict[str, Array], Array]:
    """Return a table of two sources, and each trial's true log-likelihood ratio."""
    trial_count = genuine_count + impostor_count
    is_genuine = np.arange(trial_count) < genuine_count
    table: dict[str, Array] = {"genuine": is_genuine}
    true_llrs = np.zeros(trial_count)
    for source, quality_column in QUALITY_COLUMNS.items():
        qualities = rng.random(trial_count)
        genuine_distribution = model.genuine(qualities)
        impostor_distribution = model.impostor(qualities)
        genuine_scores = genuine_distribution.ppf(rng.random(trial_count))
        impostor_scores = impostor_distribution.ppf(rng.random(trial_count))
        scores = np.where(is_genuine, genuine_scores, impostor_scores)
        true_llrs += genuine_distribution.logpdf(scores) - impostor_distribution.logpdf(scores)
        table |= {quality_column: qualities, source: scores}
    return table, true_llrs


def compute_fnmrs(model: ScoreModel, rules: list[str], seed: int) -> list[float]:
    """Return the FNMR of the true ratio, of each rule, and of `auto` without qualities."""
    rng = np.random.default_rng(seed)
    training, _ = generate_trials(model, rng, genuine_count=3000, impostor_count=60_000)
    test, true_llrs = generate_trials(model, rng, genuine_count=10_000, impostor_count=200_000)
    with_quality = multibio.fuse(test, rules, train=training, qualities=QUALITY_COLUMNS).scores
    without_quality = multibio.fuse(test, train=training, columns=list(QUALITY_COLUMNS)).scores
    score_columns = [
        true_llrs,
        *(with_quality[rule].to_numpy() for rule in rules),
        without_quality["auto"].to_numpy(),
    ]
    return [1 - multibio.Roc(scores, test["genuine"]).gar(FMR) for scores in score_columns]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rules", default="auto,logistic,reconciler")
    arguments = parser.parse_args()

    rules = arguments.rules.split(",")
    print_header("Scores", "True ratio", *rules, "auto, with no quality")
    for name, model in CASES.items():
        fnmrs = compute_fnmrs(model, rules, arguments.seed)
        print_row(name, *(f"{100 * fnmr:.1f}" for fnmr in fnmrs))


if __name__ == "__main__":
    main()
