"""Storing a batch of samples with the result that enrolling them one by one would have."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from multibio.gallery.clashes import ClashCheck
from multibio.gallery.sqlite_store import SqliteStore
from multibio.storage.gallery.blocks import SampleRow
from multibio.storage.gallery.ids import compute_visible_form, quote_id


class Admission(NamedTuple):
    """A row that is in neither field was enrolled already."""

    clashes: dict[int, str]
    """The reason for each refused row."""
    added_rows: set[int]


def admit_samples(
    store: SqliteStore,
    new_samples: Mapping[int, SampleRow],
    check: ClashCheck | None,
    attempts: Iterable[Iterable[int]],
) -> Admission:
    """Call it within a write transaction, in which `check` has been updated.

    With `check=None` the enrolment is forced, and only the ids are checked. Each of `attempts`,
    which are rows of `new_samples`, is stored whole or not at all.
    """
    stored_keys = store.find_sample_keys({sample.subject for sample in new_samples.values()})
    ids_by_form: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for subject, _ in stored_keys:
        ids_by_form[compute_visible_form(subject)].add(subject)

    clashes: dict[int, str] = {}
    added_rows: set[int] = set()

    def find_clash(row: int, earlier_rows: set[int]) -> str | None:
        subject = new_samples[row].subject
        similar_ids = ids_by_form[compute_visible_form(subject)]
        if similar_ids and subject not in similar_ids:
            return (
                f"the id {quote_id(subject)} differs from {quote_id(min(similar_ids))}, which is "
                "enrolled, only in spaces or invisible characters; use that id, or a distinct one"
            )
        reason = check and check.find_clash(row, earlier_rows)
        return f"{reason}; --force enrols it anyway" if reason else None

    for attempt in attempts:
        rows_by_key: dict[tuple[str, str], int] = {}
        for row in attempt:
            key = new_samples[row][:2]
            if key in stored_keys or key in rows_by_key:
                continue
            if reason := find_clash(row, added_rows.union(rows_by_key.values())):
                clashes[row] = reason
                break
            rows_by_key[key] = row
        else:
            added_rows.update(rows_by_key.values())
            stored_keys.update(rows_by_key)
            for subject, _ in rows_by_key:
                ids_by_form[compute_visible_form(subject)].add(subject)
    if added_rows:
        store.add([new_samples[row] for row in sorted(added_rows)], forced=check is None)
    return Admission(clashes, added_rows)
