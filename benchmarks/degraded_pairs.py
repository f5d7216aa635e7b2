"""Image fusion where one spectrum of the probe is degraded, as by paper A's covariates.

    python benchmarks/degraded_pairs.py MANIFEST [GRAPH...] [--cross-validate] [--seed N]

Training is on the clean training split. Each test probe appears clean, and under each covariate of
covariates.py. A probe that fails to acquire is excluded, since it reaches no fuser. GRAPHs come in
pairs, each with its baseline first. `--cross-validate` uses only the training subjects, and is the
mode for choosing settings.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from artefacts import read_grey_image
from covariates import SEEN_COVARIATES, UNSEEN_COVARIATES
from data_splits import split_rows
from markdown_table import print_header, print_row
from numpy.random import Generator

import multibio
from multibio import Array, Manifest, Roc

DEFAULT_GRAPHS = ["average-gabor", "gsvm-gabor", "average-lbp", "gsvm-lbp"]
CONDITIONS = {
    f"{spectrum} {name}{marker}": (spectrum, covariate)
    for marker, covariates_by_spectrum in (("", SEEN_COVARIATES), ("*", UNSEEN_COVARIATES))
    for spectrum, covariates in covariates_by_spectrum.items()
    for name, covariate in covariates.items()
}
RESAMPLE_COUNT = 300


def add_degraded_probes(
    rows: pl.DataFrame, root: Path, output_directory: Path, rng: Generator
) -> pl.DataFrame:
    """Return `rows` and a copy of each probe for each condition, with the column `condition`."""
    output_rows = [row | {"condition": "clean"} for row in rows.to_dicts()]
    for probe in rows.filter(role="probe").to_dicts():
        for condition, (spectrum, apply_covariate) in CONDITIONS.items():
            path = output_directory / f"{len(output_rows)}.png"
            pixels = apply_covariate(read_grey_image(root / probe[spectrum]), rng)
            multibio.write_image(path, pixels)
            output_rows.append(probe | {"condition": condition, spectrum: str(path)})
    return pl.DataFrame(output_rows)


def score_trials(
    graphs: list[str], training_rows: pl.DataFrame, test_rows: pl.DataFrame, root: Path
) -> pl.DataFrame:
    """Return the trials that every graph scores, with the `condition` of their probes."""
    test_rows = test_rows.with_columns(split=pl.lit("test"))
    table = pl.concat([training_rows, test_rows], how="diagonal").fill_null("")
    table = table.with_columns(id=pl.int_range(pl.len()).cast(pl.String))
    result = multibio.evaluate(graphs, Manifest(table, root, "pairs"), ablation=False)
    if fuser := result.metrics["systems"][graphs[-1]]["fitted"].get("fused"):
        accuracies = [fuser[image]["held_out_accuracy"] for image in ("first", "second")]
        print(f"Held-out accuracy on windows: {accuracies}; move: {fuser['move']}")
    return result.scores.join(table.select("condition", probe="id"), "probe").drop_nulls(graphs)


def compute_eer_percentages(trials: pl.DataFrame, graphs: list[str]) -> Array:
    is_genuine = trials["genuine"].to_numpy() == 1
    return 100 * np.array([Roc(trials[graph].to_numpy(), is_genuine).eer for graph in graphs])


def print_eers(trials: pl.DataFrame, graphs: list[str]) -> None:
    subsets = {name: trials.filter(condition=name) for name in ["clean", *CONDITIONS]}
    subsets["pooled, unseen (*)"] = trials.filter(pl.col("condition").str.ends_with("*"))
    subsets["pooled"] = trials.filter(pl.col("condition") != "clean")
    print_header("EER, %", "Genuine trials", *graphs)
    for name, subset in subsets.items():
        eers = compute_eer_percentages(subset, graphs)
        print_row(name, subset["genuine"].sum(), *(f"{eer:.2f}" for eer in eers))


def print_error_reductions(trials: pl.DataFrame, graphs: list[str], rng: Generator) -> None:
    """Print 95% intervals, from a bootstrap over the subjects of the degraded probes."""
    subject_trials = trials.filter(pl.col("condition") != "clean").partition_by("probe_subject")
    resampled_eers = []
    for indices in rng.integers(len(subject_trials), size=(RESAMPLE_COUNT, len(subject_trials))):
        resample = pl.concat(subject_trials[index] for index in indices)
        resampled_eers.append(compute_eer_percentages(resample, graphs))
    eers = dict(zip(graphs, np.transpose(resampled_eers), strict=True))
    for baseline, graph in zip(graphs[::2], graphs[1::2], strict=False):
        low, high = np.nanquantile(1 - eers[graph] / eers[baseline], [0.025, 0.975])
        print(f"{graph} has {low:.0%} to {high:.0%} fewer errors than {baseline}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("graphs", nargs="*", default=DEFAULT_GRAPHS)
    parser.add_argument("--cross-validate", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    rng = np.random.default_rng(arguments.seed)
    root = arguments.manifest.absolute().parent
    table = Manifest.read(arguments.manifest).table
    fold_trials = []
    for training_rows, clean_rows in split_rows(table, arguments.cross_validate):
        with TemporaryDirectory() as directory:
            test_rows = add_degraded_probes(clean_rows, root, Path(directory), rng)
            fold_trials.append(score_trials(arguments.graphs, training_rows, test_rows, root))
    trials = pl.concat(fold_trials)
    print_eers(trials, arguments.graphs)
    print_error_reductions(trials, arguments.graphs, rng)


if __name__ == "__main__":
    main()
