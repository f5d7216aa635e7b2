"""Splitting a manifest into training, dev and test rows, and pairing each split's rows as trials.

The dev split sets the thresholds. If there is no training split, it is also trained on.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from multibio.contracts.arguments import FilePath
from multibio.contracts.errors import InputError
from multibio.contracts.sample import Array
from multibio.datasets.manifest import Manifest
from multibio.datasets.pairs import Pairs
from multibio.datasets.trial_lists import TrialList, read_trial_list
from multibio.toolkit.folds import assign_folds


@dataclass(frozen=True, eq=False)
class Split:
    """Rows of a manifest, and their trials as (reference, probe) rows."""

    rows: Array
    pairs: Pairs
    ordered: bool
    """Whether references and probes have distinct roles. If not, a pair stands for both orders."""


@dataclass(frozen=True, eq=False)
class Splits:
    """An evaluation protocol. Iterating gives the training and the test split of each repeat."""

    training: list[Split]
    test: list[Split]
    dev: Split | None = None
    trial_list: TrialList | None = None
    """The list that the test trials came from, if any."""
    has_training_data: bool = True
    """If not, systems that can run without training do so."""

    def __iter__(self) -> Iterator[tuple[Split, Split]]:
        return zip(self.training, self.test, strict=True)

    @property
    def has_held_out_dev(self) -> bool:
        """Whether there is a dev split that is not also the training split."""
        return self.dev is not None and self.dev.rows[0] not in self.training[0].rows

    def require_trials(self, manifest: Manifest, needs_training: bool) -> None:
        for training, test in self:
            if needs_training:
                require_trials(manifest, training, "training")
            require_trials(manifest, test, "test")


def split_manifest(
    manifest: Manifest,
    *,
    repeats: int | None = None,
    train_per_subject: int | None = None,
    trials: FilePath | None = None,
    seed: int = 0,
    needs_training: bool = True,
) -> Splits:
    """Choose the protocol. The options are those of `evaluate`.

    If no option and no `split` column defines one, half of the subjects train; unless
    `needs_training` is false, in which case every row is tested.
    """
    for name, value in {"repeats": repeats, "train-per-subject": train_per_subject}.items():
        if value is not None and value < 1:
            raise InputError(f"{name} is {value}, and must be at least 1")
    is_random = bool(repeats or train_per_subject)
    if trials is not None:
        if is_random:
            raise InputError("a trial list fixes the test split, so it cannot be drawn at random")
        return _split_by_trial_list(manifest, Path(trials))
    if "split" in manifest and not is_random:
        test = create_split(manifest, _get_split_mask(manifest, "test"))
        return _split_by_column(manifest, test, None)
    if is_random or needs_training:
        return _split_randomly(manifest, repeats or 1, train_per_subject, seed)
    all_rows = np.ones(len(manifest), bool)
    return Splits([create_split(manifest, ~all_rows)], [create_split(manifest, all_rows)])


def _split_by_column(manifest: Manifest, test: Split, trial_list: TrialList | None) -> Splits:
    training = create_training_split(manifest)
    return Splits(
        [training], [test], create_dev_split(manifest), trial_list, len(training.rows) > 0
    )


def _split_by_trial_list(manifest: Manifest, path: Path) -> Splits:
    """Without a `split` column, the subjects outside the list train."""
    trial_list = read_trial_list(manifest, path)
    test = Split(np.unique(trial_list.pairs), Pairs.from_array(trial_list.pairs), ordered=True)
    if "split" in manifest:
        non_test_rows = test.rows[~_get_split_mask(manifest, "test")[test.rows]]
        if len(non_test_rows):
            row = non_test_rows[0]
            split_name = "dev" if manifest.get_column("split")[row] == "dev" else "training"
            raise InputError(f"{path}: '{manifest.ids[row]}' is in the {split_name} split")
        return _split_by_column(manifest, test, trial_list)
    training = create_split(manifest, ~np.isin(manifest.subjects, manifest.subjects[test.rows]))
    has_both_classes = bool(training.pairs.count(manifest.subjects).all())
    has_training_data = has_both_classes and not trial_list.is_benchmark
    return Splits([training], [test], None, trial_list, has_training_data)


def _split_randomly(
    manifest: Manifest, repeat_count: int, train_per_subject: int | None, seed: int
) -> Splits:
    rng = np.random.default_rng(seed)
    training, test = [], []
    for _ in range(repeat_count):
        if train_per_subject:
            is_training = _draw_rows_per_subject(manifest, train_per_subject, rng)
        else:
            is_training = assign_folds(manifest.subjects, manifest.codes("group"), 2, rng) == 0
        training.append(create_split(manifest, is_training, use_roles=not train_per_subject))
        test.append(create_split(manifest, ~is_training))
    return Splits(training, test, has_training_data=len(training[0].rows) > 0)


def _draw_rows_per_subject(manifest: Manifest, row_count: int, rng: np.random.Generator) -> Array:
    """The papers' protocol. Rows with the role `reference` stay in the test split."""
    is_eligible = np.ones(len(manifest), bool)
    if "role" in manifest:
        is_eligible = manifest.get_column("role") == "probe"
    is_drawn = np.zeros(len(manifest), bool)
    for subject in np.unique(manifest.subjects):
        rows = np.flatnonzero(is_eligible & (manifest.subjects == subject))
        is_drawn[rng.permutation(rows)[:row_count]] = True
    return is_drawn


def create_training_split(manifest: Manifest) -> Split:
    """The `train` rows; if there are none, the `dev` rows; without a `split` column, all rows."""
    if "split" not in manifest:
        return create_split(manifest, np.ones(len(manifest), bool))
    is_training = _get_split_mask(manifest, "train")
    if not is_training.any():
        is_training = _get_split_mask(manifest, "dev")
    return create_split(manifest, is_training)


def create_dev_split(manifest: Manifest) -> Split | None:
    """The `dev` rows, if there are any."""
    if "split" not in manifest:
        return None
    dev = create_split(manifest, _get_split_mask(manifest, "dev"))
    if not len(dev.rows):
        return None
    require_trials(manifest, dev, "dev")
    return dev


def _get_split_mask(manifest: Manifest, split_name: str) -> Array:
    return np.asarray(manifest.get_column("split") == split_name)


def create_split(manifest: Manifest, row_mask: Array, use_roles: bool = True) -> Split:
    """Pair the rows in `row_mask` within each group: references with probes, or all with all."""
    groups = manifest.codes("group")
    has_roles = use_roles and "role" in manifest
    is_reference = manifest.get_column("role") == "reference" if has_roles else None
    pairs = Pairs()
    for group in np.unique(groups[row_mask]):
        rows = np.flatnonzero(row_mask & (groups == group))
        if is_reference is None:
            pairs += Pairs.from_combinations(rows)
        else:
            pairs += Pairs.from_product(rows[is_reference[rows]], rows[~is_reference[rows]])
    return Split(np.flatnonzero(row_mask), pairs, has_roles)


def pair_attempts(manifest: Manifest, split: Split) -> Split:
    """Return `split` with trials only between the first rows of its attempts."""
    if "attempt" not in manifest:
        return split
    attempts = manifest.list_attempts()
    is_in_split = np.isin(np.arange(len(manifest)), split.rows)
    if any(len(set(is_in_split[rows])) > 1 for rows in attempts):
        raise InputError(f"{manifest.name}: --train-per-subject would split an attempt's rows")
    is_first = np.isin(np.arange(len(manifest)), [rows[0] for rows in attempts])
    return replace(split, pairs=create_split(manifest, is_in_split & is_first, split.ordered).pairs)


def require_trials(manifest: Manifest, split: Split, split_name: str) -> None:
    """Raise `InputError` unless the split has both genuine and impostor trials."""
    impostor_count, genuine_count = split.pairs.count(manifest.subjects)
    prefix = f"{manifest.name}: the {split_name} split has no"
    if not len(split.rows):
        raise InputError(f"{prefix} samples")
    if not genuine_count:
        raise InputError(f"{prefix} genuine trials: a subject needs two samples to compare")
    if not impostor_count:
        raise InputError(f"{prefix} impostor trials: it needs two subjects")
