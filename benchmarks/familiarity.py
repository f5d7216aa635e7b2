"""False accepts outside the training conditions, and the genuine accepts that the guards cost.

    python benchmarks/familiarity.py DATA [CASE...] [--cross-validate] [--models DIRECTORY]
        [--captures COUNT]

DATA is a directory with the manifests of docs/results.md. A model is trained with defaults on each
case's training split, unless it is ready-made. Then both images of every impostor pair of test
subjects get the same artefact, or come from another data set, camera or spectrum. A failure to
acquire counts as not accepted.

`--cross-validate` uses only the training subjects, and is the mode for choosing settings.
`--models` has stored models to evaluate in place of new ones, named GRAPH-MANIFEST.model, or
GRAPH-MANIFEST-FOLD.model with `--cross-validate`.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from artefacts import ARTEFACTS, read_grey_image
from data_splits import split_rows
from markdown_table import print_header, print_row

from multibio import Array, Gallery, Manifest, Model, train
from multibio.decision.decisions import decide_trials
from multibio.decision.trial_scores import Outcome
from multibio.engine.comparisons import Comparisons

DEFAULT_CAPTURE_COUNT = 200
CROSS_VALIDATION_CAPTURE_COUNT = 50
"""The most captures of one condition."""
MIN_SIDE_LIGHT_ANGLE = "26"
"""In degrees. It is text because Yale B's `light_angle` holds ranges such as "00-12"."""


class Case(NamedTuple):
    graph: str
    manifest: str
    fmr: float
    inputs: tuple[str, ...]
    is_ready_made: bool = False


CASES = {
    "orl": Case("face", "orl", 0.001, ("visible",)),
    "yaleb": Case("face", "yaleb", 0.001, ("visible",)),
    "puj": Case("thermal", "puj", 0.01, ("thermal",)),
    "chimeric": Case("multispectral", "chimeric", 0.002, ("visible", "thermal")),
    "yaleb-loose": Case("face", "yaleb", 0.01, ("visible",)),
    "orl-lbp": Case("lbp", "orl", 0.001, ("visible",)),
    "orl-gabor": Case("gabor", "orl", 0.001, ("visible",)),
    "fvc": Case("fingerprint", "fvc", 0.01, ("fingerprint",)),
    "iitd": Case("iris", "iitd", 0.001, ("iris",)),
    "lfw-ready": Case("face-deep", "lfw", 0.001, ("visible",), is_ready_made=True),
    "yaleb-ready": Case("face-deep", "yaleb", 0.001, ("visible",), is_ready_made=True),
    "london-ready": Case("face-deep", "london", 0.001, ("visible",), is_ready_made=True),
}
FOREIGN_FACES = {
    "ORL": ("orl", "visible"),
    "Yale B": ("yaleb", "visible"),
    "London": ("london", "visible"),
    "LFW": ("lfw", "visible"),
    "PUJ": ("puj", "thermal"),
    "PUJ's other camera": ("puj", "thermal_lowres"),
}
"""The manifest and the column of each set of faces that other sets' models are tested on."""


class CaptureSet(NamedTuple):
    captures: list[dict[str, Any]]
    """Each has a path or pixels for each input."""
    subjects: Array


def select_captures(
    rows: pl.DataFrame, data_directory: Path, columns: dict[str, str], max_count: int
) -> CaptureSet:
    """Sample at most `max_count` rows. `columns` maps each input to its column."""
    if len(rows) > max_count:
        rows = rows.sample(max_count, seed=0)
    captures = [
        {name: data_directory / row[column] for name, column in columns.items()}
        for row in rows.to_dicts()
    ]
    return CaptureSet(captures, rows["subject"].to_numpy())


def apply_artefact(capture_set: CaptureSet, artefact: Callable[[Array], Array]) -> CaptureSet:
    captures = [
        {name: artefact(read_grey_image(path)) for name, path in capture.items()}
        for capture in capture_set.captures
    ]
    return CaptureSet(captures, capture_set.subjects)


def verify_pairs(
    model: Model, capture_set: CaptureSet, pairs: Array, use_guards: bool = True
) -> Array:
    """Return whether `Model.verify` accepts each pair, but extract each capture only once."""
    captures = [model.create_capture(capture, "sample") for capture in capture_set.captures]
    comparisons = Comparisons(model.create_sample_store(captures), pairs)
    policy = model.policy if use_guards else replace(model.policy, guards=())
    with model.workers:
        decisions = decide_trials(policy, policy.score(comparisons), model.fmr)
    return decisions.outcomes == Outcome.ACCEPT


def verify_impostor_pairs(model: Model, capture_set: CaptureSet) -> Array:
    subjects = capture_set.subjects
    pairs = np.argwhere(np.triu(subjects[:, None] != subjects))
    return verify_pairs(model, capture_set, pairs)


def identify_non_mated_probes(model: Model, capture_set: CaptureSet) -> Array:
    """Enrol one capture of every other subject. Return which others' captures get an identity."""
    subjects, first_rows = np.unique(capture_set.subjects, return_index=True)
    enrolled_subjects = subjects[::2]
    references = [
        {name: str(path) for name, path in capture_set.captures[row].items()}
        for row in first_rows[::2]
    ]
    table = pl.DataFrame(references).with_columns(subject=enrolled_subjects.astype(str))
    with TemporaryDirectory() as directory:
        gallery = Gallery(Path(directory, "people.gallery"), model)
        enrolments = gallery.enroll_all(Manifest(table, Path(), ""), force=True)
        if all(enrolment.outcome == "failed" for enrolment in enrolments):
            return np.zeros(0, bool)
        probe_rows = np.flatnonzero(~np.isin(capture_set.subjects, enrolled_subjects))
        return np.array([bool(gallery.identify(capture_set.captures[row])) for row in probe_rows])


def iter_altered_conditions(
    case: Case, rows: pl.DataFrame, data_directory: Path, max_count: int
) -> Iterator[tuple[str, CaptureSet]]:
    """Yield the name and the captures of each condition that is derived from `rows`."""
    columns = {name: name for name in case.inputs}
    clean_rows = rows
    if "light_angle" in rows:
        has_side_light = pl.col("light_angle") >= MIN_SIDE_LIGHT_ANGLE
        clean_rows = rows.filter(~has_side_light)
        side_lit_rows = rows.filter(has_side_light)
        side_lit = select_captures(side_lit_rows, data_directory, columns, max_count)
        yield "side light", side_lit
    clean = select_captures(clean_rows, data_directory, columns, max_count)
    for name, artefact in ARTEFACTS.items():
        yield name, apply_artefact(clean, artefact)
    if len(case.inputs) == 2:
        swapped_columns = dict(zip(case.inputs, reversed(case.inputs), strict=True))
        swapped = select_captures(rows, data_directory, swapped_columns, max_count)
        yield "spectra swapped", swapped


def iter_foreign_conditions(
    case: Case, data_directory: Path, split: str, max_count: int
) -> Iterator[tuple[str, CaptureSet]]:
    """Yield the name and the captures of each other set of faces, if the case has one spectrum."""
    if case.inputs not in (("visible",), ("thermal",)):
        return
    (input_name,) = case.inputs
    for name, (manifest, column) in FOREIGN_FACES.items():
        if (manifest, column) != (case.manifest, input_name):
            rows = Manifest.read(data_directory / f"{manifest}.csv").table.filter(split=split)
            capture_set = select_captures(rows, data_directory, {input_name: column}, max_count)
            yield f"from {name}", capture_set


def list_trial_pairs(rows: pl.DataFrame) -> Array:
    """Pair each reference with each probe or, without roles, each row with each later row."""
    if "role" in rows:
        is_reference = (rows["role"] == "reference").to_numpy()
        return np.argwhere(is_reference[:, None] & ~is_reference)
    return np.column_stack(np.triu_indices(len(rows), 1))


def evaluate_conditions(
    case: Case, model: Model, rows: pl.DataFrame, data_directory: Path, split: str, max_count: int
) -> Iterator[tuple[str, Array]]:
    """Yield each condition's name, and whether each of its trials is accepted."""
    clean = select_captures(rows, data_directory, {name: name for name in case.inputs}, len(rows))
    pairs = list_trial_pairs(rows)
    is_genuine = clean.subjects[pairs[:, 0]] == clean.subjects[pairs[:, 1]]
    is_accepted = verify_pairs(model, clean, pairs)
    yield "clean, genuine", is_accepted[is_genuine]
    is_accepted_unguarded = verify_pairs(model, clean, pairs[is_genuine], use_guards=False)
    yield "clean, genuine, with no guard", is_accepted_unguarded
    yield "clean", is_accepted[~is_genuine]
    for name, capture_set in iter_altered_conditions(case, rows, data_directory, max_count):
        yield name, verify_impostor_pairs(model, capture_set)
    for name, capture_set in iter_foreign_conditions(case, data_directory, split, max_count):
        yield name, verify_impostor_pairs(model, capture_set)
        if split == "test":
            yield f"{name}, strangers named", identify_non_mated_probes(model, capture_set)


def evaluate_case(
    case_name: str,
    data_directory: Path,
    cross_validate: bool,
    model_directory: Path | None,
    max_count: int,
) -> Iterator[tuple[str, Array]]:
    """Yield the results of `evaluate_conditions` for each fold."""
    case = CASES[case_name]
    table = Manifest.read(data_directory / f"{case.manifest}.csv").table
    split = "train" if cross_validate else "test"
    for fold, (training_rows, test_rows) in enumerate(split_rows(table, cross_validate)):
        if case.is_ready_made:
            model = Model.load(case.graph)
        elif model_directory:
            suffix = f"-{fold}" if cross_validate else ""
            model = Model.load(model_directory / f"{case.graph}-{case.manifest}{suffix}.model")
        else:
            manifest = Manifest(training_rows, data_directory, case_name)
            model = train(case.graph, manifest, fmr=case.fmr)
        yield from evaluate_conditions(case, model, test_rows, data_directory, split, max_count)


def format_accept_rate(is_accepted: list[bool]) -> str:
    return f"{100 * np.mean(is_accepted):.2f}" if is_accepted else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--cross-validate", action="store_true")
    parser.add_argument("--models", type=Path)
    parser.add_argument("--captures", type=int, help="the most captures of one condition")
    arguments = parser.parse_args()
    default_count = (
        CROSS_VALIDATION_CAPTURE_COUNT if arguments.cross_validate else DEFAULT_CAPTURE_COUNT
    )

    accepts: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for case_name in arguments.cases:
        results = evaluate_case(
            case_name,
            arguments.data.absolute(),
            arguments.cross_validate,
            arguments.models,
            arguments.captures or default_count,
        )
        for condition, is_accepted in results:
            accepts[condition][case_name].extend(is_accepted)
    print_header("Accepted, %", *arguments.cases)
    for condition, accepts_by_case in accepts.items():
        rates = [format_accept_rate(accepts_by_case[name]) for name in arguments.cases]
        print_row(condition, *rates)


if __name__ == "__main__":
    main()
