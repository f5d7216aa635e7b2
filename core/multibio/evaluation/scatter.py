"""The data of the report's scatter plot: two sources' scores, and each rule's decision boundary."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from multibio.contracts.errors import MultibioError
from multibio.contracts.sample import Array
from multibio.datasets.scores.dataset import ScoreDataset, orient_scores
from multibio.datasets.scores.table import ScoreTable
from multibio.engine.table_training import TableComparisons, create_column_node
from multibio.evaluation.rule_training import RuleOptions, RuleTrainer
from multibio.graphs.graph import Node
from multibio.metrics.rates import Roc
from multibio.report.scatter_data import Scatter
from multibio.toolkit.subsets import select_hard_examples

GRID_STEPS = 160
MAX_POINT_COUNT = 20_000


def compute_scatter(dataset: ScoreDataset, nodes: Sequence[Node], seed: int) -> Scatter:
    """The axes are the two best sources, or the best one and the countermeasure.

    A rule with more sources, a cohort or qualities has no boundary in a plane. Each rule is
    therefore fitted again on these scores alone, and drawn at its EER threshold.
    """
    table, countermeasure = dataset.table, dataset.roles.countermeasure
    matchers = _select_best_matchers(dataset, count=1 if countermeasure else 2)
    axes = [*matchers, countermeasure] if countermeasure else matchers
    scores = np.array([table.get_scores(name) for name in axes])
    ticks = [np.linspace(np.nanmin(row), np.nanmax(row), GRID_STEPS) for row in scores]
    grid = np.array(np.meshgrid(*ticks))
    grid_table = ScoreTable(pl.DataFrame(dict(zip(axes, grid.reshape(2, -1), strict=True))))
    grid_scores = orient_scores(grid_table, dataset.signs)
    grid_trials = TableComparisons(grid_table, grid_scores, np.arange(len(grid_table)))

    trainer = RuleTrainer(dataset, seed)
    options = RuleOptions([frozenset()], fit_thresholds=False)
    sources = tuple(map(create_column_node, matchers))
    margins = {}
    for node in nodes:
        if not _can_fuse_scores_alone(node, len(sources)):
            continue
        try:
            policy, roc, _ = trainer.train(replace(node, inputs=sources), options)
        except MultibioError:  # it may need qualities
            continue
        llrs = policy.score(grid_trials).llr.reshape(GRID_STEPS, GRID_STEPS)
        margins[node.name] = np.nan_to_num(llrs - roc.eer_threshold)
    return Scatter(axes, _select_points(dataset, axes, scores.T), grid, margins)


def _select_best_matchers(dataset: ScoreDataset, count: int) -> list[str]:
    """Return those with the lowest training EERs, in the table's order."""
    table, matchers = dataset.table, dataset.roles.matchers
    trials = dataset.select_learnable(table.subsample_impostors(dataset.splits.fitting_trials))
    genuine = table.labels[trials]
    eers = [Roc(dataset.oriented_scores[name][trials], genuine).eer for name in matchers]
    return [matchers[index] for index in sorted(np.argsort(eers)[:count])]


def _select_points(dataset: ScoreDataset, axes: list[str], scores: Array) -> dict[str, Array]:
    """Return the hardest test trials of each class. `scores` is shaped (trials, axes)."""
    table = dataset.table
    test = table.subsample_impostors(dataset.splits.test)
    signs = [dataset.signs[name] for name in axes]
    selection, _ = select_hard_examples(
        scores[test] * signs, table.labels[test], count=MAX_POINT_COUNT
    )
    trials = test[selection]
    genuine, is_attack = table.labels[trials], table.is_attack[trials]
    classes = {"attack": is_attack, "impostor": ~genuine & ~is_attack, "genuine": genuine}
    return {name: scores[trials[mask]] for name, mask in classes.items() if mask.any()}


def _can_fuse_scores_alone(node: Node, source_count: int) -> bool:
    if node.kind != "belief_fuser":
        return False
    return bool(node.component.cohort != "required" and node.component.arity[0] <= source_count)
