"""Error rates of a trained model and its gallery, on a manifest's test split.

    python benchmarks/verification.py GRAPH MANIFEST [--fmr RATE]

Every other test subject is enrolled, by their references or else by their first samples. The
remaining samples are probes: each is identified, and verified against every enrolled subject, with
all inputs and then with each one missing. Intervals resample the probes' subjects.
"""

import argparse
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl
from markdown_table import print_header, print_row

from multibio import Failure, Gallery, Manifest, train

RATE_NAMES = ("FMR", "GAR", "strangers named", "identified")
"""The last two are the false and the true positive identification rates."""
REFERENCES_PER_SUBJECT = 3
"""It applies if the manifest has no `role`."""
RESAMPLE_COUNT = 1000


def format_rate(outcomes: pl.DataFrame, rate_name: str) -> str:
    """Format the rate with its 95% bootstrap interval."""
    column = pl.col(rate_name)
    counts = outcomes.group_by("subject").agg(positives=column.sum(), trials=column.count())
    positive_counts, trial_counts = counts.sort("subject").drop("subject").to_numpy().T
    resamples = np.random.default_rng(0).integers(len(counts), size=(RESAMPLE_COUNT, len(counts)))
    resampled_totals = np.maximum(trial_counts[resamples].sum(axis=1), 1)
    resampled_rates = positive_counts[resamples].sum(axis=1) / resampled_totals
    low, high = 100 * np.quantile(resampled_rates, [0.025, 0.975])
    rate = positive_counts.sum() / max(trial_counts.sum(), 1)
    return f"{rate:.2%} ({low:.2f} to {high:.2f})"


def run_trials(gallery: Gallery, probes: Manifest, inputs: list[str]) -> pl.DataFrame:
    """Return a row for each trial, with its outcome in the column of the rate that counts it."""
    files = probes.files(inputs)
    enrolled_subjects = gallery.subjects()
    outcomes = []
    for row, subject in enumerate(probes.table["subject"]):
        probe: Any = {name: files[name][row] for name in inputs}
        with suppress(Failure):  # a probe without a template gets no decision below
            probe = gallery.model.template(probe)
        identity = gallery.identify(probe).subject
        if subject in enrolled_subjects:
            outcomes.append({"subject": subject, "identified": identity == subject})
        else:
            outcomes.append({"subject": subject, "strangers named": bool(identity)})
        for claimed_subject in enrolled_subjects:
            decision = gallery.verify(claimed_subject, probe)
            if claimed_subject == subject:
                outcomes.append({"subject": subject, "GAR": bool(decision)})
            elif decision.decision != "none":
                outcomes.append({"subject": subject, "FMR": bool(decision)})
    return pl.DataFrame(outcomes, {"subject": pl.String, **dict.fromkeys(RATE_NAMES, pl.Boolean)})


def split_test_rows(manifest: Manifest) -> tuple[Manifest, Manifest]:
    """Return the references of every other test subject, and the probes of all."""
    rows = manifest.table.filter(split="test")
    if "role" in rows:
        is_reference = pl.col("role") == "reference"
    else:
        is_reference = pl.int_range(pl.len()).over("subject") < REFERENCES_PER_SUBJECT
    is_enrolled = pl.col("subject").rank("dense") % 2 == 0
    references = Manifest(rows.filter(is_reference & is_enrolled), manifest.root, manifest.name)
    probes = Manifest(rows.filter(~is_reference), manifest.root, manifest.name)
    return references, probes


def list_input_sets(inputs: list[str]) -> list[list[str]]:
    """Return all inputs and, if there are several, each set that lacks one."""
    input_sets = [inputs]
    if len(inputs) > 1:
        for missing_input in inputs:
            input_sets.append([name for name in inputs if name != missing_input])
    return input_sets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graph")
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--fmr", type=float, default=0.01)
    arguments = parser.parse_args()

    manifest = Manifest.read(arguments.manifest)
    model = train(arguments.graph, manifest, fmr=arguments.fmr)
    references, probes = split_test_rows(manifest)
    print_header("Inputs", *RATE_NAMES)
    with TemporaryDirectory() as directory:
        gallery = Gallery(Path(directory, "people.gallery"), model)
        gallery.enroll_all(references)
        for inputs in list_input_sets(model.inputs):
            outcomes = run_trials(gallery, probes, inputs)
            print_row(", ".join(inputs), *(format_rate(outcomes, name) for name in RATE_NAMES))


if __name__ == "__main__":
    main()
