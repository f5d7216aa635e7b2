"""Calibrating a model on a site's data, without changing its templates."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import ceil
from pathlib import Path
from typing import NamedTuple

import numpy as np

from multibio.contracts.arguments import FilePath, validate_arguments
from multibio.contracts.errors import InputError
from multibio.contracts.sample import Array, Json
from multibio.datasets.duplicates import drop_duplicate_rows
from multibio.datasets.manifest import Bindings, Manifest, ManifestLike
from multibio.datasets.protocol import create_split, require_trials
from multibio.decision.decisions import decide_trials
from multibio.decision.patterns import Pattern
from multibio.decision.policy import Policy
from multibio.decision.site_calibration import SiteCalibrator, score_patterns
from multibio.decision.thresholds import DEFAULT_FMRS
from multibio.decision.trial_scores import Outcome
from multibio.engine.executors.threads import Progress
from multibio.engine.sample_training import SampleTrainer
from multibio.io.files import hash_repr
from multibio.metrics.rate_intervals import count_subject_pairs, summarize_rate
from multibio.metrics.rates import MIN_EXPECTED_FALSE_MATCHES, Roc
from multibio.storage.model_file import require_replaceable
from multibio.storage.snapshots.recording import add_graph_snapshots
from multibio.storage.verification_model import MODEL_KIND, serialize_calibrated_model
from multibio.verification.calibration_record import CalibrationRecord
from multibio.verification.graph_training import expand_manifest, open_sample_store
from multibio.verification.model import Model

MAX_LISTED_PAIRS = 3

log = logging.getLogger("multibio")


@validate_arguments
def calibrate(
    model: Model,
    manifest: ManifestLike,
    *,
    worst_of: str | None = None,
    save: FilePath | None = None,
    columns: Bindings | None = None,
    seed: int = 0,
    cache: FilePath | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Model:
    """Refit a model's calibration, thresholds and guards on a site's data. No template changes.

    The arguments that are not listed are those of `evaluate`.

    Args:
        model: A trained or ready-made model.
        manifest: Labelled samples of subjects that it was not trained on. `test` rows are not used.
        worst_of: A column, such as a demographic group. The thresholds hold within each value.
        save: A file to write the new model to, other than that of `model`.

    Returns:
        The new model. `facts["calibrations"][-1]` has the held-out errors before and after.

    Example:
        model = multibio.calibrate(model, "multibio-demo/data/synthetic-0.csv")
    """
    if save:
        require_replaceable(Path(save), MODEL_KIND)
        if model.file and model.file.exists() and Path(save).exists() and model.file.samefile(save):
            raise InputError(f"{save}: calibration cannot be undone, so write to another file")
    manifest, bindings = Manifest.read(manifest).bound(columns)
    input_names = manifest.among(model.inputs, bindings)
    captures = manifest.captures(input_names, bindings)
    is_used = np.ones(len(manifest), bool)
    if "split" in manifest:
        is_used = manifest.get_column("split") != "test"
    split = create_split(manifest, is_used)
    require_trials(manifest, split, "training")
    strata = np.unique(manifest.get_column(worst_of), return_inverse=True)[1] if worst_of else None
    holds_within_groups = _holds_within_groups(model)

    workers = model.workers
    with open_sample_store(
        captures, model.registry.catalog, workers.count, progress, cache, scheduler, workers.device
    ) as samples:
        expand_manifest(manifest, samples)
        split = drop_duplicate_rows(manifest, samples.find_duplicates(split.rows), split)
        trainer = SampleTrainer(manifest, samples, split, seed)
        old_policy = model.policy
        trainer = trainer.with_fitted_nodes([*old_policy.nodes, *old_policy.guards])
        llrs = _score_supported_patterns(model, trainer)
        decide = partial(_decide_parts, model, trainer, input_names)
        before = decide([old_policy] * len(trainer.parts))
        may_loosen = bool(worst_of) or not holds_within_groups
        calibrator = SiteCalibrator(
            old_policy, model.fmr, trainer, llrs, before.withheld_masks, strata, may_loosen
        )
        policy, *fold_policies = map(calibrator.fit_policy, trainer.subsets)
        after = decide(fold_policies)
        adapted_guards = [guard.name for guard in policy.guards if guard not in old_policy.guards]
        if adapted_guards:
            policy = add_graph_snapshots(policy, trainer)
        data_hash = hash_repr(sorted(map(samples.get_content_hash, split.rows.tolist())))
    _warn_about_labels(manifest, trainer, before)

    offset, threshold_change, deduction = _measure_changes(
        old_policy, policy, min(llrs, key=len), model.fmr
    )
    record = CalibrationRecord(
        model_id=model.extraction,
        manifest=Path(manifest.name).name,
        data_hash=data_hash,
        subjects=len(np.unique(manifest.subjects[split.rows])),
        samples=len(split.rows),
        fmr=model.fmr,
        holds_within_groups=holds_within_groups or bool(worst_of),
        offset=offset,
        threshold_change=threshold_change,
        deduction=deduction,
        adapted_guards=adapted_guards,
        before=_measure_errors(trainer, before),
        after=_measure_errors(trainer, after),
    )
    facts = model.facts | {
        "threshold": policy.full_evidence_thresholds.get_threshold(model.fmr),
        "training_fnmr": None,
        "calibrations": [*model.facts.get("calibrations", ()), record],
    }
    facts.pop("extraction", None)  # it is another model, with an id of its own
    content = serialize_calibrated_model(model.stored, policy, facts)
    name = str(save or "the model")
    new_model = Model(content, model.registry, name, workers.count, device=workers.device)
    if save:
        new_model.save(save)
    return new_model


class _Decisions(NamedTuple):
    """Each array has a value for each of a trainer's trials."""

    llrs: Array
    outcomes: Array
    withheld_masks: dict[frozenset[str], Array]


def _holds_within_groups(model: Model) -> bool:
    """Only `worst_of`, and a graph of stored models, give thresholds with no extrapolated part."""
    if records := model.facts.get("calibrations"):
        return records[-1]["holds_within_groups"]
    thresholds = model.policy.full_evidence_thresholds
    return bool(thresholds.tail_start_fmr == thresholds.lowest_fmr)


def _measure_changes(old: Policy, new: Policy, pattern: Pattern, fmr: float) -> list[float]:
    """Return the record's `offset`, `threshold_change` and `deduction`."""
    index = list(new.calibrations).index(pattern)
    slope, offset, _ = new.calibrations[pattern]
    threshold = new.get_thresholds(fmr)[index]
    offset_change = offset - old.calibrations[pattern].offset
    deduction = 0.0
    for _, curves in new.sites[len(old.sites) :]:
        if (curve := curves[index]) is not None:
            scores, deductions = curve
            deduction = np.interp(threshold, slope * scores + offset - deductions, deductions)
    threshold_change = threshold - old.get_thresholds(fmr)[index] - offset_change
    changes = np.nan_to_num([offset_change, threshold_change, deduction])
    return [round(float(change), 9) for change in changes]


def _score_supported_patterns(model: Model, trainer: SampleTrainer) -> dict[Pattern, Array]:
    """Return the ratios of each pattern that has enough trials, or raise if none has."""
    min_impostor_count = ceil(MIN_EXPECTED_FALSE_MATCHES / max(model.fmr, *DEFAULT_FMRS))
    llrs = {}
    for pattern, values in score_patterns(model.policy, trainer).items():
        impostor_count, genuine_count = np.bincount(trainer.genuine[~np.isnan(values)], minlength=2)
        if impostor_count >= min_impostor_count and genuine_count:
            llrs[pattern] = values
    if not llrs:
        if (~trainer.genuine).sum() >= min_impostor_count:
            trainer.require_samples(model.policy.output)
        raise InputError(
            f"{trainer.name}: calibration needs {min_impostor_count} impostor trials and a genuine "
            f"one with scores, and there are {(~trainer.genuine).sum():,} impostor trials in all; "
            "add subjects or samples"
        )
    return llrs


def _decide_parts(
    model: Model, trainer: SampleTrainer, input_names: list[str], policies: Sequence[Policy]
) -> _Decisions:
    """Decide each part by its policy, without the gates and requirements of absent inputs."""
    required_inputs = [name for name in model.list_required_inputs() if name in input_names]
    gates = tuple(gate for gate in model.policy.gates if gate.modalities.issubset(input_names))
    llrs = []
    outcomes = []
    withheld_masks: dict[frozenset[str], Array] = defaultdict(
        partial(np.zeros, len(trainer.pairs), bool)
    )
    start = 0
    for policy, part in zip(policies, trainer.parts, strict=True):
        policy = replace(policy, gates=gates)
        scores = policy.score(part, required_inputs=required_inputs)
        decisions = decide_trials(policy, scores, model.fmr)
        llrs.append(scores.calibrated_llr)
        outcomes.append(decisions.outcomes)
        for finding in decisions.findings:
            withheld_masks[finding.guard.modalities][start + finding.indices] = True
        start += len(part)
    return _Decisions(np.concatenate(llrs), np.concatenate(outcomes), withheld_masks)


def _measure_errors(trainer: SampleTrainer, decisions: _Decisions) -> Json:
    bootstrap = trainer.bootstrap
    cells = bootstrap.compute_cells(trainer.pairs)

    def measure_rate(is_error: Array, mask: Array) -> Json:
        unit_count = count_subject_pairs([trainer.subjects[trainer.pairs[mask]]])
        cell_errors = bootstrap.count_by_cell(cells[mask & is_error])
        return summarize_rate(
            cell_errors, bootstrap.count_by_cell(cells[mask]), bootstrap, unit_count
        )

    is_accepted = decisions.outcomes == Outcome.ACCEPT
    return {
        "far": measure_rate(is_accepted, ~trainer.genuine),
        "frr": measure_rate(~is_accepted, trainer.genuine),
        "undecided": measure_rate(decisions.outcomes == Outcome.NONE, trainer.genuine),
        "cllr": Roc(decisions.llrs, trainer.genuine).cllr,
    }


def _warn_about_labels(manifest: Manifest, trainer: SampleTrainer, decisions: _Decisions) -> None:
    """Name false accepts that outscore most genuine trials. They may be look-alikes, and count."""
    llrs = decisions.llrs
    is_suspect = ~trainer.genuine & (decisions.outcomes == Outcome.ACCEPT)
    is_suspect &= llrs > np.nanmedian(llrs[trainer.genuine])
    pairs = trainer.pairs[is_suspect][np.argsort(-llrs[is_suspect])]
    _, first_indices = np.unique(np.sort(trainer.subjects[pairs]), axis=0, return_index=True)
    if len(first_indices):
        examples = manifest.ids[pairs[np.sort(first_indices)[:MAX_LISTED_PAIRS]]]
        log.warning(
            "%s: %d pair(s) of subjects match better than most genuine trials, such as the rows "
            "%s. The cause may be similar subjects, low sample quality, or wrong labels that make "
            "thresholds too strict.",
            manifest.name,
            len(first_indices),
            "; ".join(map(" and ".join, examples)),
        )
