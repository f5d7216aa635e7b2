"""Fusion rules when a source is faulty in some test trials, and in no training trial.

    python benchmarks/failing_sources.py SCORES... --train-subjects FILE [--within-training]
    python benchmarks/failing_sources.py MANIFEST --graphs A,B... [--within-training]

In a fraction of the trials, one random source gets a score of the other class. The table says that
it *fails* in a genuine trial, and *lies* in an impostor trial. The faults are synthetic. Each cell
has, in %: the EER and the FNMR at an FMR of 0.1%, with the paired intervals of their gains over
`plr`; and the FMR at the threshold that was trained for 0.1%. With `--graphs`, the sources are
those graphs' scores, cross-validated for the training subjects.

`--within-training` tests on half the training subjects, and is the mode for choosing settings.
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from markdown_table import print_header, print_row

import multibio
from multibio import Array, Evaluation, Manifest
from multibio.datasets.scores.loading import load_scores

FAULT_RATES = {"None": (0, 0), "5% fail": (0.05, 0), "2% lie": (0, 0.02), "Both": (0.05, 0.02)}
"""The fractions of genuine and of impostor trials that get a fault."""
BASELINE_RULE = "plr"
SUBJECT_COLUMNS = ("reference_subject", "probe_subject")
FMR = 0.001
RESAMPLE_COUNT = 200


class ScoreSplits(NamedTuple):
    training: pl.DataFrame
    test: pl.DataFrame
    source_names: list[str]


def read_score_files(
    paths: list[Path], training_subjects_path: Path, within_training: bool
) -> ScoreSplits:
    score_table = load_scores(paths).table
    scores = pl.from_numpy(score_table.scores, score_table.sources, orient="row")
    trials = score_table.frame.cast({pl.Categorical: pl.String}).with_columns(scores)

    def select_trials(subjects: list[str]) -> pl.DataFrame:
        return trials.filter(pl.col(column).is_in(subjects) for column in SUBJECT_COLUMNS)

    training_subjects = training_subjects_path.read_text().split()
    if within_training:
        test_subjects = training_subjects[1::2]
        training_subjects = training_subjects[::2]
    else:
        test_subjects = list(set(score_table.subject_names) - set(training_subjects))
    return ScoreSplits(
        select_trials(training_subjects), select_trials(test_subjects), score_table.sources
    )


def score_graphs(manifest_path: Path, graphs: list[str], within_training: bool) -> ScoreSplits:
    table = Manifest.read(manifest_path).table

    def score_test_split(rows: pl.DataFrame) -> pl.DataFrame:
        result = multibio.evaluate(graphs, Manifest(rows, manifest_path.parent, "trials"))
        return result.scores.select("reference", "probe", *SUBJECT_COLUMNS, *graphs)

    fold_trials = []
    for training_fold in (0, 1):
        is_training = pl.col("subject").rank("dense") % 2 == training_fold
        split = pl.when(is_training).then(pl.lit("train")).otherwise(pl.lit("test"))
        fold_trials.append(score_test_split(table.filter(split="train").with_columns(split=split)))
    if within_training:
        return ScoreSplits(fold_trials[0], fold_trials[1], graphs)
    return ScoreSplits(pl.concat(fold_trials), score_test_split(table), graphs)


def insert_faults(
    trials: pl.DataFrame, source_names: list[str], fault_rates: tuple[float, float]
) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    is_genuine = (trials["reference_subject"] == trials["probe_subject"]).to_numpy()
    clean_scores = trials.select(source_names).to_numpy()
    scores = clean_scores.copy()
    for is_in_class, fault_rate in zip((is_genuine, ~is_genuine), fault_rates, strict=True):
        faulty_trials = np.flatnonzero(is_in_class & (rng.random(len(trials)) < fault_rate))
        faulty_sources = rng.integers(len(source_names), size=len(faulty_trials))
        other_class_trials = rng.choice(np.flatnonzero(~is_in_class), len(faulty_trials))
        scores[faulty_trials, faulty_sources] = clean_scores[other_class_trials, faulty_sources]
    return trials.with_columns(pl.from_numpy(scores, source_names, orient="row"))


def compute_fnmr_percentage(trials: pl.DataFrame, rule: str) -> float:
    scores = trials[rule].to_numpy()
    is_genuine = trials["genuine"].to_numpy() == 1
    threshold = multibio.Roc(scores, is_genuine).threshold(FMR)
    return 100 * np.mean(scores[is_genuine] < threshold)


def get_eer_gain_interval(result: Evaluation, rule: str) -> Array:
    (comparison,) = (
        comparison
        for comparison in result.metrics["comparisons"]
        if {comparison["better"], comparison["worse"]} == {rule, BASELINE_RULE}
    )
    sign = 1 if comparison["better"] == rule else -1
    return np.sort(100 * sign * np.array(comparison["interval"]))


def bootstrap_fnmr_gain(trials: pl.DataFrame, rule: str) -> Array:
    """Return the 95% interval of the gain over `BASELINE_RULE`, by resampling probe subjects."""
    trials = trials.select("probe_subject", "genuine", BASELINE_RULE, rule)
    subject_trials = trials.partition_by("probe_subject")
    rng = np.random.default_rng(0)
    gains = []
    for indices in rng.integers(len(subject_trials), size=(RESAMPLE_COUNT, len(subject_trials))):
        resample = pl.concat([subject_trials[index] for index in indices])
        baseline_fnmr = compute_fnmr_percentage(resample, BASELINE_RULE)
        gains.append(baseline_fnmr - compute_fnmr_percentage(resample, rule))
    return np.quantile(gains, [0.025, 0.975])


def format_rates(result: Evaluation, rule: str) -> str:
    system = result.metrics["systems"][rule]
    eer = 100 * system["eer"]
    trained_fmr = 100 * system["at_fmr"][f"{FMR:g}"]["trained"]["fmr"]
    fnmr = compute_fnmr_percentage(result.scores, rule)
    if rule == BASELINE_RULE:
        return f"{eer:.2f}; {fnmr:.1f}; {trained_fmr:.2f}"
    eer_low, eer_high = get_eer_gain_interval(result, rule)
    fnmr_low, fnmr_high = bootstrap_fnmr_gain(result.scores, rule)
    return (
        f"{eer:.2f} ({eer_low:z.2f} to {eer_high:z.2f}); "
        f"{fnmr:.1f} ({fnmr_low:.1f} to {fnmr_high:.1f}); {trained_fmr:.2f}"
    )


def parse_sweep(options: list[str]) -> dict[str, Any]:
    sweep = {}
    for option in options:
        name, values = option.split("=")
        sweep[name] = multibio.parse_setting(f"[{values}]")
    return sweep


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scores", nargs="+", type=Path)
    parser.add_argument("--train-subjects", type=Path)
    parser.add_argument("--graphs")
    parser.add_argument("--within-training", action="store_true")
    parser.add_argument("--rules", default="dsm,sequential,auto")
    parser.add_argument("--sweep", action="append", default=[], metavar="RULE.PARAM=A,B")
    arguments = parser.parse_args()

    within_training = arguments.within_training
    if arguments.graphs:
        graphs = arguments.graphs.split(",")
        splits = score_graphs(arguments.scores[0].absolute(), graphs, within_training)
    else:
        splits = read_score_files(arguments.scores, arguments.train_subjects, within_training)
    rules = f"{BASELINE_RULE},{arguments.rules}"
    sweep = parse_sweep(arguments.sweep)
    for row_index, (fault_name, fault_rates) in enumerate(FAULT_RATES.items()):
        trials = insert_faults(splits.test, splits.source_names, fault_rates)
        result = multibio.fuse(trials, rules, train=splits.training, sweep=sweep)
        system_names = list(result.metrics["systems"])
        if row_index == 0:
            print_header("Faults", *system_names)
        print_row(fault_name, *(format_rates(result, name) for name in system_names))


if __name__ == "__main__":
    main()
