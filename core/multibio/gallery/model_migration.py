"""Moving a gallery to another model, by extracting its original samples again.

The new templates are prepared in memory while the gallery stays in use. One transaction then
replaces the old templates and the model, so no copy of the gallery exists at any time.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass

from multibio.contracts.errors import InputError
from multibio.gallery.model_binding import create_binding
from multibio.gallery.originals import EnrolledKeys, Originals, SubjectPlan
from multibio.gallery.sqlite_store import SqliteStore
from multibio.gallery.upgrade import attach_model
from multibio.io.text import Block, Displayable
from multibio.storage.gallery.store import Cursor
from multibio.verification.model import Model

MAX_UNLOCKED_PASSES = 4
"""How often a migration catches up with other writers before it takes the write lock."""
MAX_PRINTED_ROWS = 20
CONCURRENT_ENROLMENT_CAUSE = "enrolled during the migration; add the original, and run it again"


@dataclass(frozen=True, repr=False)
class Migration(Displayable):
    """The result of `Gallery.migrate`. It is truthy only if the gallery now has the new model.

    Attributes:
        is_applied: If False, the gallery is unchanged, and the other attributes describe what would
            have happened.
        moved: Each subject's number of samples under the new model.
        unmoved: The cause for each subject who is left without any template of an enrolled input.
        lost_samples: For each subject who has fewer samples than before, the difference.
        unused: The `subject`, `id` and `detail` of each row, or input of a row, that was left out.
    """

    is_applied: bool
    moved: dict[str, int]
    unmoved: dict[str, str]
    lost_samples: dict[str, int]
    unused: list[dict[str, str]]

    def __bool__(self) -> bool:
        return self.is_applied

    def __repr__(self) -> str:
        status = "applied" if self else "not applied"
        return f"<Migration, {status}: {len(self.moved):,} moved, {len(self.unmoved):,} unmoved>"

    def summary(self) -> list[Block]:
        totals = f"{sum(self.moved.values()):,} sample(s) of {len(self.moved):,} subject(s)"
        blocks: list[Block] = [
            f"Moved {totals}." if self else f"Nothing was changed. {totals} can be moved."
        ]
        if self.unmoved:
            consequence = "their old templates are erased" if self else "add their originals"
            if not self and CONCURRENT_ENROLMENT_CAUSE not in self.unmoved.values():
                consequence += ", or erase their templates with --drop-unmoved"
            blocks.append(f"{len(self.unmoved):,} subject(s) could not be moved; {consequence}:")
            blocks.append([["Subject", "Cause"], *map(list, self.unmoved.items())])
        lost_rows = [
            [subject, str(count)]
            for subject, count in self.lost_samples.items()
            if subject not in self.unmoved
        ]
        unused_rows = [list(row.values()) for row in self.unused]
        for description, header, rows in [
            ("other subject(s) are left with fewer samples", ["Subject", "Lost"], lost_rows),
            ("row(s) were left out, wholly or in part", ["Subject", "Row", "Cause"], unused_rows),
        ]:
            if rows:
                blocks.append(f"{len(rows):,} {description}; --json lists all:")
                blocks.append([header, *rows[:MAX_PRINTED_ROWS]])
        return blocks


class EnrolledKeyReader:
    """Reads which samples a gallery holds. A repeated call decodes only the new blocks."""

    def __init__(self, store: SqliteStore) -> None:
        self._store = store
        self._cursor: Cursor | None = None
        self._keys_by_block: dict[int, list[tuple[str, str, frozenset[str]]]] = {}

    def read(self) -> dict[str, EnrolledKeys]:
        """By subject id, in order."""
        with self._store.read_changes(self._cursor) as changes:
            removed_ids = set(self._keys_by_block) if changes.removed is None else changes.removed
            for block_id in removed_ids:
                self._keys_by_block.pop(block_id, None)
            for block_id, block in changes.added:
                self._keys_by_block[block_id] = [
                    (subject, content_hash, frozenset(record["inputs"]))
                    for subject, content_hash, record in block._replace(columns={}).iter_samples()
                ]
            self._cursor = changes.cursor
        keys_by_subject: dict[str, EnrolledKeys] = defaultdict(dict)
        for keys in self._keys_by_block.values():
            for subject, content_hash, input_names in keys:
                keys_by_subject[subject][content_hash] = input_names
        return dict(sorted(keys_by_subject.items()))


def migrate_store(
    store: SqliteStore, model: Model, originals: Originals, drop_unmoved: bool
) -> Migration:
    """Replace the templates and the model of `store`, unless a subject would be lost unasked."""
    reader = EnrolledKeyReader(store)
    initial_keys = current_keys = reader.read()
    plans: dict[str, SubjectPlan] = {}
    for _ in range(MAX_UNLOCKED_PASSES):
        pending_keys = {
            subject: keys
            for subject, keys in current_keys.items()
            if subject not in plans or plans[subject].enrolled_keys != keys
        }
        if not pending_keys:
            break
        plans |= originals.plan_subjects(pending_keys)
        current_keys = reader.read()

    with store.open_tables(write=True):
        current_keys = reader.read()
        migration = _describe_migration(initial_keys, current_keys, plans, originals, drop_unmoved)
        if migration:
            samples = [row for name in migration.moved for row in plans[name].samples.values()]
            dropped_subjects = sorted(current_keys.keys() - migration.moved)
            dropped_ids = [name for name in dropped_subjects for _ in current_keys[name]]
            binding = create_binding(model, model)
            store.replace_all(binding, model.content, samples, dropped_ids, originals.force)
    return migration


def replace_stored_model(store: SqliteStore, model: Model) -> Migration:
    """Store `model` and keep all templates. It must make the same ones as the stored model."""
    if not (store.read_model() and attach_model(store, model)):
        raise InputError(
            f"{store.path}: it stores no model that makes the same templates as {model.name}; "
            "give a manifest of the original samples"
        )
    with store.open_tables(write=True):
        with store.read_changes(None) as changes:
            samples = [sample for _, block in changes.added for sample in block.iter_samples()]
        store.replace_all(create_binding(model, model), model.content, samples, (), forced=False)
    sample_counts = Counter(sorted(sample.subject for sample in samples))
    return Migration(True, dict(sample_counts), {}, {}, [])


def _describe_migration(
    initial_keys: dict[str, EnrolledKeys],
    current_keys: dict[str, EnrolledKeys],
    plans: dict[str, SubjectPlan],
    originals: Originals,
    drop_unmoved: bool,
) -> Migration:
    """`drop_unmoved` does not cover a sample that was enrolled since `initial_keys` were read."""
    moved, unmoved, lost_samples = {}, {}, {}
    unused = originals.list_unenrolled_rows(current_keys.keys())
    for subject, keys in current_keys.items():
        plan = plans.get(subject)
        new_hashes = keys.keys() - initial_keys.get(subject, {})
        if plan is None or plan.enrolled_keys != keys or new_hashes - plan.moved_hashes:
            unmoved[subject] = CONCURRENT_ENROLMENT_CAUSE
            continue
        unused += plan.unused
        if plan.samples:
            moved[subject] = len(plan.samples)
        if len(plan.samples) < len(keys):
            lost_samples[subject] = len(keys) - len(plan.samples)
        if cause := originals.explain_loss(plan):
            unmoved[subject] = cause
    may_drop = drop_unmoved and CONCURRENT_ENROLMENT_CAUSE not in unmoved.values()
    return Migration(may_drop or not unmoved, moved, unmoved, lost_samples, unused)
