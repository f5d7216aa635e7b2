"""`apply_fusion`: saved fusion rules on new scores."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np

from multibio.contracts.arguments import FilePath, Names, parse_names, validate_arguments
from multibio.contracts.errors import InputError, suggest_name
from multibio.contracts.sample import Array, Json
from multibio.datasets.scores.dataset import ScoreColumns, ScoreDataset
from multibio.datasets.scores.failure_codes import find_unseen_codes
from multibio.datasets.scores.inputs import (
    Labels,
    ScoreInputs,
    ScoreOptions,
    Scores,
    to_source_columns,
)
from multibio.datasets.scores.loading import load_scores
from multibio.datasets.scores.source_names import (
    SourceMap,
    create_mismatch_error,
    match_source_names,
)
from multibio.datasets.scores.table import ScoreTable
from multibio.decision.policy import Policy
from multibio.decision.single_input import validate_required_inputs
from multibio.decision.thresholds import select_supported_fmr
from multibio.decision.trial_scores import Outcome
from multibio.engine.executors.threads import Workers
from multibio.engine.table_training import (
    QUALITY_SIDE_SEPARATOR,
    TableComparisons,
    find_cohort_coverage,
)
from multibio.evaluation.results import Evaluation
from multibio.evaluation.saved_rules import SavedRules, StoredSource, load_rules
from multibio.evaluation.systems.base import decide_block
from multibio.registry import Registry
from multibio.storage.model_schema import System

OUTCOME_WORDS = np.array([outcome.label for outcome in Outcome])


@dataclass(frozen=True)
class _DecisionOptions:
    model_name: str
    fmr: float | None
    required_sources: Sequence[str]


class _RuleResult(NamedTuple):
    llrs: Array
    outcomes: Array
    metrics: Json


@validate_arguments
def apply_fusion(
    model: FilePath,
    scores: Scores,
    *,
    labels: Labels = None,
    columns: Names = (),
    source_map: Mapping[str, str] | None = None,
    missing: Iterable[float] = (),
    fmr: float | None = None,
    require: Names = (),
    cohort: bool = False,
    registry: Registry | None = None,
) -> Evaluation:
    """Fuse scores and decide with saved rules. Arguments that are not listed are as in `fuse`.

    Args:
        model: A file that `fuse` saved.
        scores: The scores, which need no labels. The columns of an array must be the model's
            sources, in order.
        source_map: A mapping from a source's name in the model to its name in `scores`.
        fmr: The false match rate to decide at, in place of the model's.
        require: Sources that must each favour a match when scored alone.
        cohort: Whether to normalise each trial by its samples' scores against the training cohort,
            which `scores` must contain. Without it, a trial's result depends on its own row alone.

    Returns:
        An `Evaluation` whose `scores` have a column `RULE_decision` beside each rule's score.

    Example:
        print(multibio.apply_fusion("rules.model", {"lbp": [6.0], "gabor": [None]}).scores)
    """
    rules = load_rules(Path(model), (registry or Registry()).catalog)
    source_names = list(rules.sources)
    options = _DecisionOptions(str(model), fmr, parse_names(require))
    _validate_required_sources(rules, options)
    if isinstance(scores, np.ndarray):
        array_columns = to_source_columns(scores).values()
        if len(array_columns) != len(source_names):
            raise InputError(f"{model} takes a column for each of {', '.join(source_names)}")
        scores = dict(zip(source_names, array_columns, strict=True))
    score_options = ScoreOptions(
        columns=parse_names(columns),
        source_map=source_map or {},
        missing=list(missing),
        model_sources=source_names,
        screen_values=False,
    )
    dataset = load_scores(ScoreInputs.from_arguments(scores, labels=labels), score_options)
    table, notes = dataset.table, dataset.notes
    matches = _match_model_sources(dataset, source_names, score_options.source_map, model)
    oriented_scores = _orient_scores(table, matches, rules.sources, notes)

    result_columns, system_metrics = {}, {}
    with Workers():
        for name, forms in rules.forms.items():
            _validate_qualities(forms[0].policy, oriented_scores, set(matches.values()), table.name)
            form_indices = _select_forms(name, forms, table, cohort, notes)
            result = _apply_rule(forms, form_indices, table, oriented_scores, options)
            result_columns[name] = result.llrs
            result_columns[f"{name}_decision"] = OUTCOME_WORDS[result.outcomes]
            system_metrics[name] = result.metrics
    if any(metrics.get("is_detector") for metrics in system_metrics.values()):
        notes.append("These rules are countermeasures: an accept means bona fide, whoever it is.")
    metrics = {
        "multibio": version("multibio"),
        "protocol": dataset.describe_protocol(seed=0) | {"model": str(model), "trials": len(table)},
        "notes": notes,
        "columns": dataset.column_report.to_json(),
        "systems": system_metrics,
    }
    tables = partial(table.iter_result_tables, np.arange(len(table)), result_columns)
    return Evaluation(metrics, tables)


def _validate_required_sources(rules: SavedRules, options: _DecisionOptions) -> None:
    """A countermeasure may be named too, though it must pass in any case. A quality may not."""
    names = set[str]()
    for forms in rules.forms.values():
        policy = forms[0].policy
        names |= policy.output.modalities
        if policy.countermeasure:
            names |= policy.countermeasure.source.modalities
    for name in options.required_sources:
        if name not in names:
            raise InputError(
                f"{options.model_name}: no source is named '{name}'; {suggest_name(name, names)}"
            )


def _match_model_sources(
    dataset: ScoreDataset, model_names: Sequence[str], source_map: SourceMap, model: FilePath
) -> dict[str, str]:
    """For each column of the table that the model has, its name in the model.

    An unknown column beside an absent source may be that source under another name.
    """
    table = dataset.table
    location = f"{table.name} and {model}"
    matches = match_source_names(table.sources, model_names, source_map, location)
    unknown_names = [name for name in table.sources if name not in matches]
    absent_names = [name for name in model_names if name not in matches.values()]
    if unknown_names and absent_names:
        raise create_mismatch_error(table.sources, model_names, location)
    dataset.column_report.mark_sources_left_out(unknown_names, "not an input of the model")
    for name, model_name in matches.items():
        reason = "input of the model" if name == model_name else f"the model's input {model_name}"
        dataset.column_report.mark_used(table.name, name, reason)
    return matches


def _orient_scores(
    table: ScoreTable,
    matches: Mapping[str, str],
    sources: Mapping[str, StoredSource],
    notes: list[str],
) -> ScoreColumns:
    """Each source's scores, with higher as more genuine and NaN for a missing one.

    Directions, failure codes and ranges are those of training, and never estimated from `table`.
    """
    oriented_scores = {name: np.full(len(table), np.nan) for name in sources}
    for column, name in matches.items():
        source = sources[name]
        scores = table.get_scores(column)
        is_code = np.isin(scores, source.failure_codes) | find_unseen_codes(scores, *source.range)
        if is_code.any():
            notes.append(f"'{column}' has a failure code in {is_code.sum():,} trials.")
        scores[is_code] = np.nan
        source.range.validate_scale(table.name, column, scores)
        notes += source.range.mask_out_of_range(column, scores)
        oriented_scores[name] = source.sign * scores
    for name, scores in oriented_scores.items():
        if np.isnan(scores).all():
            notes.append(f"'{name}' is missing from every trial.")
    return oriented_scores


def _validate_qualities(
    policy: Policy, scores: ScoreColumns, present_names: set[str], location: str
) -> None:
    """Without its quality columns, every poor sample of a source would count as a usual one."""
    for node in policy.output.filter_inputs("quality"):
        (source,) = node.modalities
        for name in node.method.split(QUALITY_SIDE_SEPARATOR):
            if name not in present_names and not np.isnan(scores[source]).all():
                raise InputError(
                    f"{location}: '{source}' needs its quality '{name}', as in training"
                )


def _select_forms(
    rule_name: str, forms: Sequence[System], table: ScoreTable, use_cohort: bool, notes: list[str]
) -> Array:
    """For each trial, the index in `forms` of the form that scores it. The last has no cohort."""
    form_indices = np.full(len(table), len(forms) - 1, np.int8)
    members = next(filter(None, forms[0].policy.output.cohorts), ())
    if not members:
        return form_indices
    if use_cohort and not table.samples.ids:
        raise InputError(
            f"{table.name}: --cohort needs reference and probe ids, with one row for each pair"
        )
    is_covered = find_cohort_coverage(table, np.arange(len(table)), members).all(axis=0)
    if use_cohort:
        form_indices[is_covered] = 0
    if not use_cohort and is_covered.any():
        notes.append(
            f"'{rule_name}' ran without a cohort. The files have scores against the training "
            "subjects; --cohort normalises by them."
        )
    elif not is_covered.all():
        notes.append(
            f"{np.count_nonzero(~is_covered):,} trials lack scores against the training subjects, "
            f"so '{rule_name}' scored them without a cohort."
        )
    return form_indices


def _apply_rule(
    forms: Sequence[System],
    form_indices: Array,
    table: ScoreTable,
    scores: ScoreColumns,
    options: _DecisionOptions,
) -> _RuleResult:
    """Each reported threshold is the highest that a trial had, so it holds for all of them."""
    metadata = [form.facts for form in forms]
    fmr = options.fmr
    if fmr is None:
        fmr = metadata[-1]["fmr"]
    else:
        select_supported_fmr(
            fmr, forms[-1].policy.full_evidence_thresholds.lowest_fmr, options.model_name
        )
    reported_fmrs = sorted({*map(float, metadata[-1]["thresholds"]), fmr}, reverse=True)
    thresholds = np.full(len(reported_fmrs), np.nan)
    llrs = np.empty(len(table))
    outcomes = np.empty(len(table), np.int8)
    doubts = Counter[str]()
    for form_index in np.unique(form_indices):
        policy = forms[form_index].policy
        trials = np.flatnonzero(form_indices == form_index)
        required_matchers = policy.output.modalities.intersection(options.required_sources)
        validate_required_inputs(required_matchers, policy.output)
        scored = policy.score(
            TableComparisons(table, scores, trials), required_inputs=required_matchers
        )
        result = decide_block(policy, scored, [fmr])
        llrs[trials] = result.scores
        outcomes[trials] = result.outcomes[fmr]
        doubts.update(result.flag_counts)
        patterns = np.unique(scored.pattern_indices)
        highest = [np.fmax.reduce(policy.get_thresholds(rate)[patterns]) for rate in reported_fmrs]
        thresholds = np.fmax(thresholds, highest)
    metrics = {
        "eer": None,
        **metadata[form_indices.min()],
        "fmr": fmr,
        "thresholds": {
            f"{rate:g}": float(threshold)
            for rate, threshold in zip(reported_fmrs, thresholds, strict=True)
            if not np.isnan(threshold)
        },
        "scored": int(np.isfinite(llrs).sum()),
        "decisions": {outcome.label: int((outcomes == outcome).sum()) for outcome in Outcome},
        "doubts": dict(doubts),
    }
    return _RuleResult(llrs, outcomes, metrics)
