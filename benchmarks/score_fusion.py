"""Every fusion rule on every set of two or more score files: FNMR at a low FMR.

    python benchmarks/score_fusion.py SCORES... [--train-subjects FILE] [--rules A,B] [--fmr RATE]

Intervals hold 95% of 1,000 resamples of the test subjects, each with a threshold of its own. All
sets share the resamples, which gives their mean an interval too.
"""

import argparse
import zlib
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl
from markdown_table import print_row

import multibio
from multibio import Array

DEFAULT_RULES = "auto,sequential,plr,dsm,dempster-shafer,logistic,svm,sum,product,min,max"
RESAMPLE_COUNT = 1000
TRAINED_FMR = 0.001


def draw_subject_weights(subjects: list[str]) -> Array:
    """Return a row for each subject: 1, and then its count in each Poisson bootstrap resample.

    The seed is the subject's name, so that all sets of files share the resamples.
    """
    counts = [
        np.random.default_rng(zlib.crc32(name.encode())).poisson(1, RESAMPLE_COUNT)
        for name in subjects
    ]
    return np.column_stack([np.ones(len(subjects)), counts])


def find_thresholds(scores: Array, subject_pairs: Array, weights: Array, fmr: float) -> Array:
    """Return the threshold for `fmr` in each resample, from the impostor trials' `scores`."""
    references, probes = subject_pairs.T
    pair_counts = np.zeros((len(weights), len(weights)))
    np.add.at(pair_counts, (references, probes), 1)
    max_false_matches = fmr * (weights * (pair_counts @ weights)).sum(axis=0)
    # Only the highest scores can be a threshold, so the others need no weights.
    top_trials = np.argsort(-scores)[: int(10 * fmr * len(scores)) + 200]
    top_weights = weights[references[top_trials]] * weights[probes[top_trials]]
    ranks = (np.cumsum(top_weights, axis=0) <= max_false_matches).sum(axis=0)
    return scores[top_trials][np.minimum(ranks, len(top_trials) - 1)]


def bootstrap_fnmr(trials: pl.DataFrame, rule: str, fmr: float) -> Array:
    """Return the FNMR of `trials`, and then of each resample. A missing score is a rejection."""
    subject_columns = trials.select("reference_subject", "probe_subject")
    subjects = subject_columns.unpivot()["value"].unique().sort().to_list()
    subject_pairs = subject_columns.select(
        pl.all().cast(pl.Enum(subjects)).to_physical()
    ).to_numpy()
    weights = draw_subject_weights(subjects)
    scores = trials[rule].to_numpy()
    is_genuine = trials["genuine"].to_numpy() == 1
    is_impostor = ~is_genuine & ~np.isnan(scores)
    thresholds = find_thresholds(scores[is_impostor], subject_pairs[is_impostor], weights, fmr)
    is_rejected = ~(scores[is_genuine, None] > thresholds)
    return np.average(is_rejected, axis=0, weights=weights[subject_pairs[is_genuine, 0]])


def format_fnmr(fnmrs: Array) -> str:
    """Format a result of `bootstrap_fnmr`."""
    low, high = 100 * np.quantile(fnmrs[1:], [0.025, 0.975])
    return f"{100 * fnmrs[0]:.2f} ({low:.1f} to {high:.1f})"


def get_trained_fmr(result: multibio.Evaluation, rule: str) -> float:
    """Return the test FMR at the threshold that training chose for `TRAINED_FMR`."""
    return result.metrics["systems"][rule]["at_fmr"][f"{TRAINED_FMR:g}"]["trained"]["fmr"]


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare fusion rules on sets of score files.")
    parser.add_argument("scores", nargs="+", type=Path)
    parser.add_argument("--train-subjects")
    parser.add_argument("--rules", default=DEFAULT_RULES)
    parser.add_argument("--fmr", type=float, default=1e-4)
    arguments = parser.parse_args()
    if len(arguments.scores) < 2:
        parser.error("give two or more score files")

    rules = arguments.rules.split(",")
    print(f"FNMR in % at FMR {100 * arguments.fmr:g}%\n")
    print_row("Sources", *rules)
    print_row(*["---"] * (len(rules) + 1))
    fnmrs_by_set = []
    trained_fmrs_by_set = []
    for set_size in range(2, len(arguments.scores) + 1):
        for paths in combinations(arguments.scores, set_size):
            result = multibio.fuse(
                paths, rules, train_subjects=arguments.train_subjects, fmrs=[TRAINED_FMR]
            )
            fnmrs = [bootstrap_fnmr(result.scores, rule, arguments.fmr) for rule in rules]
            print_row(" + ".join(path.stem for path in paths), *map(format_fnmr, fnmrs))
            fnmrs_by_set.append(fnmrs)
            trained_fmrs_by_set.append([100 * get_trained_fmr(result, rule) for rule in rules])
    print_row("Mean", *map(format_fnmr, np.mean(fnmrs_by_set, axis=0)))
    print_row(
        f"FMR in % at the threshold trained for {100 * TRAINED_FMR:g}%, least to most",
        *(f"{fmrs.min():.3f} to {fmrs.max():.3f}" for fmrs in np.transpose(trained_fmrs_by_set)),
    )


if __name__ == "__main__":
    main()
