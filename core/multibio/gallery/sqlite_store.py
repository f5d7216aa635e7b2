"""A gallery's samples and its log, in SQLite."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import batched

from multibio.contracts.errors import InputError, NotEnrolled
from multibio.contracts.sample import Json
from multibio.gallery.sqlite_file import GalleryFile
from multibio.storage.gallery.blocks import SAMPLES_PER_BLOCK, SampleBlock, SampleRow
from multibio.storage.gallery.ids import quote_id
from multibio.storage.gallery.state import Binding
from multibio.storage.gallery.store import Changes, Cursor
from multibio.storage.gallery.tables import GalleryTables


class SqliteStore(GalleryFile):
    """A `Store`. Every write is an entry of the log, which also tells readers what has changed."""

    def add(self, samples: Sequence[SampleRow], forced: bool) -> None:
        block = SampleBlock.from_samples(samples)
        with self.open_tables(write=True) as tables:
            action = "enrolled by force" if forced else "enrolled"
            block_ids = [tables.blocks.insert(block)]
            tables.log.record(action, block.subjects, block_ids, hashes=block.content_hashes)

    def remove(self, subjects: Sequence[str], forget: bool) -> int:
        try:
            with self.open_tables(write=True) as tables:
                removed_ids = _delete_samples(tables, set(subjects))
                existing_ids = set(removed_ids)
                if forget:
                    existing_ids |= tables.log.erase_subjects(set(subjects))
                    tables.log.record("forgotten")
                    tables.state.needs_compaction = True
                for subject in subjects:
                    if subject not in existing_ids:
                        raise self.build_not_enrolled_error(subject)
        except NotEnrolled:
            if forget:  # it may be the retry of a call that was interrupted after its commit
                self._finish_compaction()
            raise
        if forget:
            self._finish_compaction()
        return len(removed_ids)

    def replace_all(
        self,
        binding: Binding,
        model: bytes,
        samples: Sequence[SampleRow],
        removed_ids: Sequence[str],
        forced: bool,
    ) -> None:
        """Replace the model and all samples. `removed_ids` has each dropped sample's subject."""
        with self.open_tables(write=True) as tables:
            deleted_blocks = tables.blocks.clear()
            added_blocks = [
                tables.blocks.insert(SampleBlock.from_samples(batch))
                for batch in batched(samples, SAMPLES_PER_BLOCK, strict=False)
            ]
            tables.state.binding = list(binding)
            tables.replace_model(model)
            if removed_ids:
                tables.log.record("removed", removed_ids)
            subjects = [sample.subject for sample in samples]
            action = "migrated by force" if forced else "migrated"
            tables.log.record(action, subjects, added_blocks, deleted_blocks)

    @contextmanager
    def read_changes(self, since: Cursor | None) -> Iterator[Changes]:
        with self.open_tables() as tables:
            entries = None if since is None else tables.log.read_since(since)
            if entries is None:
                deleted_ids, added_ids = None, tables.blocks.list_ids()
            else:
                deleted_ids = {block_id for entry in entries for block_id in entry["deleted"]}
                added_ids = [
                    block_id
                    for entry in entries
                    for block_id in entry["added"]
                    if block_id not in deleted_ids
                ]
            blocks = ((block_id, self._read_block(tables, block_id)) for block_id in added_ids)
            yield Changes(tables.log.cursor, deleted_ids, blocks, tables.state.sample_count)

    def get_cursor(self) -> Cursor:
        with self.open_tables() as tables:
            return tables.log.cursor

    def find_sample_keys(self, subjects: set[str]) -> set[tuple[str, str]]:
        """The (subject, content hash) of each sample that shares a block with one of `subjects`,
        or with an id that has the same lookup key."""
        keys: set[tuple[str, str]] = set()
        with self.open_tables() as tables:
            for block_id in tables.blocks.members.find_blocks(subjects):
                keys.update(zip(*tables.blocks.read_keys(block_id), strict=True))
        return keys

    def read_samples(self, subjects: set[str]) -> list[SampleRow]:
        """Return the samples of `subjects`, without reading the rest of the gallery."""
        with self.open_tables() as tables:
            block_ids = tables.blocks.members.find_blocks(subjects)
            blocks = [self._read_block(tables, block_id) for block_id in block_ids]
        samples = (sample for block in blocks for sample in block.iter_samples())
        return [sample for sample in samples if sample.subject in subjects]

    def count_samples(self) -> dict[str, int]:
        """By subject id, in order."""
        counts = Counter[str]()
        with self.open_tables() as tables:
            for block_id in tables.blocks.list_ids():
                counts.update(tables.blocks.read_keys(block_id)[0])
        return dict(sorted(counts.items()))

    def read_log(self) -> list[Json]:
        with self.open_tables() as tables:
            return tables.log.read_all()

    def build_not_enrolled_error(self, subject: str) -> NotEnrolled:
        return NotEnrolled(f"{self.path}: nobody is enrolled as {quote_id(subject)}")

    def _read_block(self, tables: GalleryTables, block_id: int) -> SampleBlock:
        block = tables.blocks.read(block_id).rename_columns(self.column_aliases)
        block = self.record_migration.migrate_block(block)
        for name in self.stale_columns:
            block.columns.pop(name, None)
        return block

    def _finish_compaction(self) -> None:
        with self.open_tables() as tables:
            needs_compaction, cursor = tables.state.needs_compaction, tables.log.cursor
        if not needs_compaction:
            return
        try:
            self.compact()
        except InputError as error:
            raise InputError(
                f"{error}. The removal is committed, but the file may hold a trace of the ids "
                "until the command is repeated"
            ) from error
        with self.open_tables(write=True) as tables:
            entries = tables.log.read_since(cursor) or []
            if not any(entry["action"] == "forgotten" for entry in entries):
                tables.state.needs_compaction = False


def _delete_samples(tables: GalleryTables, subjects: set[str]) -> list[str]:
    """Delete all samples of `subjects`, and return the subject id of each."""
    removed_ids: list[str] = []
    added_blocks, deleted_blocks = [], []
    for block_id in tables.blocks.members.find_blocks(subjects):
        block_subjects, _ = tables.blocks.read_keys(block_id)
        if subjects.isdisjoint(block_subjects):  # only the lookup key is shared
            continue
        if not subjects.issuperset(block_subjects):
            samples = tables.blocks.read(block_id).iter_samples()
            remaining_samples = [sample for sample in samples if sample.subject not in subjects]
            added_blocks.append(tables.blocks.insert(SampleBlock.from_samples(remaining_samples)))
        tables.blocks.delete(block_id)
        deleted_blocks.append(block_id)
        removed_ids += [subject for subject in block_subjects if subject in subjects]
    if removed_ids:
        tables.log.record("removed", removed_ids, added_blocks, deleted_blocks)
    return removed_ids
