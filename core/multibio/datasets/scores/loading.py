"""Loading score files into a `ScoreDataset`."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from multibio.contracts.errors import InputError
from multibio.datasets.scores.column_report import ColumnReport
from multibio.datasets.scores.dataset import ScoreDataset
from multibio.datasets.scores.failure_codes import mask_detected_codes
from multibio.datasets.scores.inputs import ScoreInputs, ScoreOptions, Scores
from multibio.datasets.scores.joining import NamedFrame, has_unique_keys, read_and_join
from multibio.datasets.scores.leaks import find_leaks
from multibio.datasets.scores.presentations import PresentationTable, has_only_presentations
from multibio.datasets.scores.roles import Roles, find_column
from multibio.datasets.scores.schema import (
    COVARIATE_PREFIX,
    UNNAMED_SOURCE,
    SplitCode,
    is_descriptive,
    list_sources,
)
from multibio.datasets.scores.source_names import (
    SourceMap,
    create_mismatch_error,
    match_source_names,
)
from multibio.datasets.scores.splitting import split_table
from multibio.datasets.scores.table import ScoreTable

MAX_DUPLICATE_SHARE = 0.1


def load_scores(inputs: ScoreInputs | Scores, options: ScoreOptions | None = None) -> ScoreDataset:
    """Read and join the files, select the sources, mask failure codes, and split the trials."""
    if not isinstance(inputs, ScoreInputs):
        inputs = ScoreInputs.from_arguments(inputs)
    options = options or ScoreOptions()
    if options.source_map and not (inputs.training_files or options.model_sources):
        raise InputError("--map (source_map) names the sources of --train or --model; give one")
    notes: list[str] = []
    report = ColumnReport()
    table, roles = _read_table(inputs, options, notes, report)

    failure_codes = {name: list(options.missing) for name in table.sources}
    for name in table.sources:
        scores = table.get_scores(name)
        scores[np.isin(scores, options.missing)] = np.nan
        if options.screen_values:
            failure_codes[name] += mask_detected_codes(name, scores, table.optional_labels, notes)
    notes += _describe_duplicate_rows(table)
    distances = [find_column(table.sources, name, table.name) for name in options.distances]
    return ScoreDataset(
        inputs=inputs,
        table=table,
        roles=roles,
        splits=split_table(table, inputs.training_subjects, notes),
        declared_distances=distances,
        failure_codes=failure_codes,
        pool_attacks=options.pool_attacks,
        notes=notes,
        column_report=report,
    )


def _read_table(
    inputs: ScoreInputs, options: ScoreOptions, notes: list[str], report: ColumnReport
) -> tuple[ScoreTable, Roles]:
    trials = read_and_join(inputs.files, options, notes, report)
    roles = _select_sources(trials, options, notes, report)
    unused_columns = set(list_sources(trials.frame)) - roles.used_columns
    trials = trials._replace(frame=trials.frame.drop(unused_columns))
    if inputs.training_files:
        training = read_and_join(inputs.training_files, options, notes, report)
        training_names = _match_training_sources(trials, training, options.source_map, report)
        trials = _append_training_trials(trials, training, training_names)
    table_class = PresentationTable if roles.are_detectors else ScoreTable
    return table_class(trials.frame, trials.name), roles


def _select_sources(
    trials: NamedFrame, options: ScoreOptions, notes: list[str], report: ColumnReport
) -> Roles:
    names = list_sources(trials.frame)
    if trials.unnamed_source and list(options.countermeasures) == [UNNAMED_SOURCE]:
        options = replace(options, countermeasures=[trials.unnamed_source])
    are_detectors = not options.model_sources and has_only_presentations(trials.frame)
    if are_detectors and not options.countermeasures:
        notes.append(
            "There are attacks and no impostor trials, so the sources count as countermeasures."
        )
    roles = Roles.assign(names, options, trials.name, are_detectors)
    leaks = {}
    if (
        options.screen_values
        and not options.columns
        and not (are_detectors and options.countermeasures)
    ):
        leaks = find_leaks(trials.frame, roles.matchers)
    roles = roles._replace(matchers=[name for name in roles.matchers if name not in leaks])
    for name in names:
        if name in roles.used_columns:
            report.mark_used(trials.name, name, roles.describe_column(name))
        elif reason := leaks.get(name):
            notes.append(
                f"'{name}' {reason}, so it is no source. To use it, name it with --column."
            )
            report.mark_left_out(trials.name, name, reason)
        else:
            report.mark_left_out(trials.name, name, "not selected by --column")
    return roles


def _match_training_sources(
    test: NamedFrame, training: NamedFrame, source_map: SourceMap, report: ColumnReport
) -> dict[str, str]:
    """Return, for each source of `test`, its name in `training`."""
    location = f"{test.name} and {training.name}"
    names = list_sources(test.frame)
    training_names = list_sources(training.frame)
    matches = match_source_names(names, training_names, source_map, location)
    # Two columns that are both `score`, or have no header, differ only in their files' names.
    test_source, training_source = test.unnamed_source, training.unnamed_source
    if test_source in names and training_source and training_source not in matches.values():
        matches.setdefault(test_source, training_source)
    if len(matches) < len(names):
        raise create_mismatch_error(names, training_names, location)
    for training_name in training_names:
        report.mark_left_out(training.name, training_name, "not a source of the test scores")
    for name, training_name in matches.items():
        reason = "training scores" if name == training_name else f"training scores of {name}"
        report.mark_used(training.name, training_name, reason)
    return matches


def _append_training_trials(
    test: NamedFrame, training: NamedFrame, training_names: Mapping[str, str]
) -> NamedFrame:
    """Stack the two frames on the fields that both have, with a new `split` column."""
    name = f"{test.name} and {training.name}"
    # A frame without attacks has no such column, and training needs no covariate.
    optional_columns = [c for c in test.frame.columns if c.startswith(COVARIATE_PREFIX)]
    if "attack" in test.frame or "attack" in training.frame:
        optional_columns.append("attack")
    test_frame = _add_empty_columns(test.frame, optional_columns).drop("split", strict=False)
    training_frame = _add_empty_columns(training.frame, optional_columns)
    fields = [c for c in test_frame.columns if is_descriptive(c) and c in training_frame]
    sources = list_sources(test_frame)
    test_frame = test_frame.select(*fields, *sources)
    renamed_sources = [pl.col(training_names[source]).alias(source) for source in sources]
    training_frame = training_frame.select(*fields, *renamed_sources)

    is_same_data = test_frame.equals(training_frame)
    if "probe" in fields and has_unique_keys(test_frame, fields):
        shared_count = len(test_frame.join(training_frame, test_frame.columns, "semi"))
        is_same_data |= 2 * shared_count > len(test_frame)
    if is_same_data:
        raise InputError(f"{name}: the training trials are the test trials")
    test_frame = test_frame.with_columns(split=pl.lit(SplitCode.TEST.value, pl.Int8))
    training_frame = training_frame.with_columns(split=pl.lit(SplitCode.TRAINING.value, pl.Int8))
    return NamedFrame(name, pl.concat([test_frame, training_frame]))


def _add_empty_columns(frame: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    absent_names = [name for name in names if name not in frame]
    return frame.with_columns(pl.lit("", pl.Categorical).alias(name) for name in absent_names)


def _describe_duplicate_rows(table: ScoreTable) -> list[str]:
    if table.samples.ids or "probe" not in table.frame:
        return []
    scores = pl.from_numpy(table.scores, table.sources, orient="row")
    duplicate_count = len(table) - table.frame.with_columns(scores).hash_rows().n_unique()
    if duplicate_count <= MAX_DUPLICATE_SHARE * len(table):
        return []
    return [f"{duplicate_count:,} duplicate rows; confidence intervals may be too narrow."]
