"""`fuse`: fusion rules on score files."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from multibio.contracts.arguments import FilePath, Names, parse_names, validate_arguments
from multibio.contracts.errors import InputError
from multibio.datasets.scores.inputs import Labels, ScoreInputs, ScoreOptions, Scores
from multibio.datasets.scores.loading import load_scores
from multibio.decision.thresholds import validate_fmrs
from multibio.engine.executors.threads import Workers
from multibio.evaluation.options import RunOptions
from multibio.evaluation.provenance import record_arguments
from multibio.evaluation.results import Evaluation
from multibio.evaluation.rule_training import RuleOptions
from multibio.evaluation.runner import run_evaluation
from multibio.evaluation.saved_rules import FILE_KIND, save_rules
from multibio.evaluation.scatter import compute_scatter
from multibio.evaluation.sources.table import FusionSource
from multibio.evaluation.systems.columns import create_column_systems
from multibio.evaluation.systems.rules import RuleSystem, build_rule_nodes
from multibio.evaluation.variants import Sweep, expand_sweep
from multibio.metrics.a_dcf import DetectionCost
from multibio.metrics.detectors import REPORTED_APCERS
from multibio.registry import Registry
from multibio.storage.model_file import require_replaceable


@validate_arguments
def fuse(
    scores: Scores,
    rules: Names = "auto",
    *,
    labels: Labels = None,
    train: Scores = (),
    train_labels: Labels = None,
    train_subjects: FilePath | Iterable[str] | None = None,
    columns: Names = (),
    source_map: Mapping[str, str] | None = None,
    distances: Names = (),
    missing: Iterable[float] = (),
    qualities: Mapping[str, Names] | None = None,
    countermeasure: Names | None = None,
    pool_attacks: bool = False,
    a_dcf: str | Sequence[float] = "default",
    by: Names = (),
    fmrs: Sequence[float] | None = None,
    settings: Mapping[str, Any] | None = None,
    sweep: Sweep | None = None,
    ablation: bool | None = False,
    save: FilePath | None = None,
    registry: Registry | None = None,
    seed: int = 0,
) -> Evaluation:
    """Fuse sources of scores by each of some rules, and compare the rules.

    With no training trials, from `train`, `train_subjects` or a `split` column, the rules are
    cross-validated over subjects.

    Args:
        scores: Files, frames or dicts of columns; or an array shaped (trials, sources).
        rules: The names of belief fusers or selectors.
        labels: Which trials are genuine, for scores in memory that do not say.
        train: Training trials, in any form of `scores`.
        train_labels: The `labels` of those.
        train_subjects: The subjects to train on: their names, or a file of them.
        columns: Use only these sources.
        source_map: For each source of `train` that has another name in `scores`, that name.
        distances: The sources in which lower is more genuine.
        missing: Values that stand for a failure.
        qualities: For some sources, the columns of their quality.
        countermeasure: The column of a spoof detector's scores, which must pass too. With no
            matcher, the columns of the detectors to fuse.
        pool_attacks: Train the rules on attacks as on impostor trials.
        a_dcf: "default", "asvspoof5", or the a-DCF's three priors and then its three costs, for
            genuine trials, impostor trials and attacks.
        by: Columns to break the figures down by.
        fmrs: The false match rates to report at; for detectors, the shares of attacks accepted.
        settings: Parameters of the rules, such as `{"dsm.ignorance": 0.001}`.
        sweep: Values of parameters to compare, such as `{"logistic.ridge": [0.001, 0.1]}`.
        ablation: Also fit each rule without each source, to see what that adds. With None, only
            for three sources or more.
        save: A file to keep the trained rules in, for `apply_fusion`.
        registry: One with your own plugin files.
        seed: Seeds the folds and the resamples.

    Returns:
        The figures and the fused scores.

    Example:
        scores = "multibio-demo/scores.csv"
        result = multibio.fuse(scores, "sum", columns="lbp,gabor", save="rules.model")
    """
    arguments = record_arguments(locals())
    fmrs = validate_fmrs(fmrs)
    detection_cost = DetectionCost.parse(a_dcf)
    catalog = (registry or Registry()).catalog
    if save:
        require_replaceable(Path(save), FILE_KIND)
    if countermeasure and pool_attacks:
        raise InputError("attacks are either for a countermeasure or pooled with impostors")
    inputs = ScoreInputs.from_arguments(
        scores, labels=labels, train=train, train_labels=train_labels, train_subjects=train_subjects
    )
    score_options = ScoreOptions(
        columns=parse_names(columns),
        qualities={source: parse_names(names) for source, names in (qualities or {}).items()},
        countermeasures=parse_names(countermeasure or ()),
        by=parse_names(by),
        source_map=source_map or {},
        distances=parse_names(distances),
        missing=list(missing),
        pool_attacks=pool_attacks,
    )
    dataset = load_scores(inputs, score_options)
    if dataset.roles.are_detectors and not arguments["fmrs"]:
        fmrs = REPORTED_APCERS
    options = RunOptions(
        call="fuse",
        arguments=arguments,
        fmrs=fmrs,
        by=score_options.by,
        seed=seed,
        ablation=len(dataset.roles.matchers) > 2 if ablation is None else ablation,
        detection_cost=detection_cost,
    )
    build_nodes = partial(build_rule_nodes, catalog, parse_names(rules), dataset.roles)
    nodes, variants = expand_sweep(build_nodes, settings or {}, sweep or {})
    source = FusionSource(dataset, options)
    rule_options = RuleOptions.detect(dataset, nodes, for_new_data=bool(save))
    systems = [RuleSystem(node, rule_options, will_be_saved=bool(save)) for node in nodes]

    with Workers():
        baselines = create_column_systems(dataset)
        result = run_evaluation(source, systems, options, baselines=baselines, variants=variants)
    if save:
        forms = {system.name: system.forms for system in systems}
        save_rules(Path(save), dataset, source.ranges, forms, fmrs)
    if len(result.metrics.get("sources", ())) > 1:
        result = replace(result, scatter=partial(compute_scatter, dataset, nodes, seed))
    return result
