"""The log of a gallery's changes: its audit trail, and how readers learn what has changed.

Each entry has a random token and names that of its predecessor, which proves that one state
descends from another. Erasing an id rewrites entries but not their tokens, so a separate hash chain
authenticates their current content.
"""

import secrets
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import zip_longest
from sqlite3 import Connection

from multibio.contracts.sample import Json
from multibio.storage.gallery.cipher import Cipher, IntegrityError
from multibio.storage.gallery.state import EMPTY_DIGEST, GalleryState
from multibio.storage.gallery.store import Cursor


def split_entry(entry: Json) -> list[Json]:
    """Return a row of `Gallery.log` for each subject of `entry`."""
    hashes_by_subject: dict[str | None, list[str | None]] = {}
    for subject, content_hash in zip_longest(entry["subjects"], entry.get("hashes", ())):
        hashes_by_subject.setdefault(subject, []).append(content_hash)
    change = {"time": entry["time"], "action": entry["action"]}
    return [
        change | {"subject": subject, "samples": len(hashes), "hashes": list(filter(None, hashes))}
        for subject, hashes in hashes_by_subject.items()
    ]


class ChangeLog:
    """Valid for one transaction."""

    def __init__(self, sql: Connection, cipher: Cipher, state: GalleryState) -> None:
        self._sql, self._cipher, self._state = sql, cipher, state

    @property
    def cursor(self) -> Cursor:
        return self._state.row_counts.get("log", 0), self._state.log_token

    def record(
        self,
        action: str,
        subjects: Sequence[str] = (),
        added_blocks: Sequence[int] = (),
        deleted_blocks: Sequence[int] = (),
        hashes: Sequence[str] = (),
    ) -> None:
        """Append an entry for a change that is made now.

        `subjects` has an id for each sample, and `hashes` has its content hash, or is empty.
        """
        entry = {
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "action": action,
            "subjects": subjects,
            "hashes": hashes,
            "added": added_blocks,
            "deleted": deleted_blocks,
        }
        self.append(entry, secrets.randbits(62))

    def append(self, entry: Json, token: int) -> None:
        last_number, last_token = self.cursor
        number = last_number + 1
        linked_entry = entry | {"token": token, "previous_token": last_token}
        stored = self._cipher.encrypt_json(linked_entry, ("log", number))
        self._sql.execute("INSERT INTO log VALUES (?, ?)", [number, stored])
        self._state.log_digest = self._extend_digest(self._state.log_digest, stored)
        self._state.log_token = token
        self._state.add_row_count("log", 1)

    def read_since(self, cursor: Cursor) -> list[Json] | None:
        """The entries after `cursor`, or None if they do not lead from it to the current state."""
        if cursor == self.cursor:
            return []
        number, token = cursor
        entries = []
        for _, _, entry in self._iter_rows(number):
            if entry["previous_token"] != token:
                return None
            number, token = number + 1, entry["token"]
            entries.append(entry)
        return entries if (number, token) == self.cursor else None

    def read_all(self) -> list[Json]:
        return [entry for _, _, entry in self._iter_verified_rows()]

    def erase_subjects(self, subjects: set[str]) -> set[str]:
        """Replace ids and their hashes by None in every entry. Return the ids that occurred."""
        erased_subjects: set[str] = set()
        updates, digest = [], EMPTY_DIGEST.hex()
        for number, stored, entry in self._iter_verified_rows():
            if matches := subjects.intersection(entry["subjects"]):
                erased_subjects |= matches
                for index, name in enumerate(entry["subjects"]):
                    if name in matches:
                        entry["subjects"][index] = None
                        if entry.get("hashes"):
                            entry["hashes"][index] = None
                stored = self._cipher.encrypt_json(entry, ("log", number))
                updates.append((stored, number))
            digest = self._extend_digest(digest, stored)
        self._sql.executemany("UPDATE log SET entry = ? WHERE number = ?", updates)
        self._state.log_digest = digest
        return erased_subjects

    def _iter_rows(self, after_number: int) -> Iterator[tuple[int, bytes, Json]]:
        query = "SELECT number, entry FROM log WHERE number > ? ORDER BY number"
        for number, stored in self._sql.execute(query, [after_number]).fetchall():
            yield number, stored, self._cipher.decrypt_json(stored, ("log", number))

    def _iter_verified_rows(self) -> Iterator[tuple[int, bytes, Json]]:
        """All rows. The hash chain is checked after the last."""
        digest = EMPTY_DIGEST.hex()
        for number, stored, entry in self._iter_rows(0):
            digest = self._extend_digest(digest, stored)
            yield number, stored, entry
        if digest != self._state.log_digest:
            raise IntegrityError("entries of its log have been added, deleted or replaced")

    def _extend_digest(self, digest: str, stored: bytes) -> str:
        return self._cipher.compute_digest(bytes.fromhex(digest) + stored, b"log").hex()
