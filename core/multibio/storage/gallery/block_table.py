"""The table of blocks. A block is never updated and its id is never reused, so authenticating the
set of ids authenticates the table."""

import secrets
from collections.abc import Iterable
from sqlite3 import Connection
from typing import Any

from multibio.io.serialization import encode
from multibio.storage.gallery.blocks import Column, SampleBlock
from multibio.storage.gallery.cipher import DIGEST_SIZE, Cipher, IntegrityError
from multibio.storage.gallery.member_index import MemberIndex
from multibio.storage.gallery.state import EMPTY_DIGEST, GalleryState

PADDING_SIZE = 4096
"""Zeros that come first in a block's row. SQLite may leave stale copies of a row's first page, and
never of the later ones, so deleting a block erases it without rewriting the file."""


class BlockTable:
    """Valid for one transaction."""

    def __init__(self, sql: Connection, cipher: Cipher, state: GalleryState) -> None:
        self._sql, self._cipher, self._state = sql, cipher, state
        self.members = MemberIndex(sql, cipher, state)

    def list_ids(self) -> list[int]:
        block_ids = sorted({block_id for (block_id,) in self._sql.execute("SELECT id FROM blocks")})
        if self._hash_ids(block_ids) != int(self._state.block_set_digest, 16):
            raise IntegrityError("a block is missing, or a deleted one has been put back")
        return block_ids

    def read_keys(self, block_id: int) -> tuple[list[str], list[str]]:
        """The subject ids and the content hashes of a block's samples."""
        subjects, contents = self._read_cell("ids", block_id)
        return subjects, contents

    def read(self, block_id: int) -> SampleBlock:
        subjects, contents = self.read_keys(block_id)
        try:
            inputs, columns = self._read_cell("columns", block_id)
        except IntegrityError as error:
            names = ", ".join(map(repr, dict.fromkeys(subjects)))
            raise IntegrityError(
                f"{error}; remove {names} together, and enrol them again"
            ) from error
        return SampleBlock(
            subjects, contents, inputs, {name: Column(*fields) for name, fields in columns.items()}
        )

    def insert(self, block: SampleBlock) -> int:
        """Store a block, and return its id."""
        block_id = secrets.randbits(62)
        columns = encode([block_id, block.inputs, block.columns])
        self.insert_encoded(block_id, block.subjects, block.content_hashes, columns)
        return block_id

    def insert_encoded(
        self, block_id: int, subjects: list[str], contents: list[str], columns: bytes
    ) -> None:
        cells = {"ids": encode([block_id, subjects, contents]), "columns": columns}
        encrypted = [self._cipher.encrypt(cell, (name, block_id)) for name, cell in cells.items()]
        row = [block_id, PADDING_SIZE, *encrypted]
        self._sql.execute("INSERT INTO blocks VALUES (?, zeroblob(?), ?, ?)", row)
        self.members.insert(subjects, block_id)
        self._update_state(block_id, len(subjects), 1)

    def delete(self, block_id: int) -> None:
        subjects, _ = self.read_keys(block_id)
        self._sql.execute("DELETE FROM blocks WHERE id = ?", [block_id])
        self.members.delete(subjects, block_id)
        self._update_state(block_id, len(subjects), -1)

    def clear(self) -> list[int]:
        """Delete every block, and return their ids."""
        block_ids = self.list_ids()
        self._sql.execute("DELETE FROM blocks")
        self.members.clear()
        self._state.block_set_digest = EMPTY_DIGEST.hex()
        self._state.sample_count = self._state.row_counts["blocks"] = 0
        return block_ids

    def _update_state(self, block_id: int, sample_count: int, sign: int) -> None:
        digest = int(self._state.block_set_digest, 16) ^ self._hash_ids([block_id])
        self._state.block_set_digest = digest.to_bytes(DIGEST_SIZE).hex()
        self._state.sample_count += sign * sample_count
        self._state.add_row_count("blocks", sign)

    def _hash_ids(self, block_ids: Iterable[int]) -> int:
        digest = 0
        for block_id in block_ids:
            digest ^= int.from_bytes(self._cipher.compute_digest(str(block_id).encode(), b"block"))
        return digest

    def _read_cell(self, column: str, block_id: int) -> list[Any]:
        row = self._sql.execute(f"SELECT {column} FROM blocks WHERE id = ?", [block_id]).fetchone()
        if row is None:
            raise IntegrityError("a block is missing")
        stored_id, *values = self._cipher.decrypt_arrays(row[0], (column, block_id))
        if stored_id != block_id:
            raise IntegrityError("a block has been moved")
        return values
