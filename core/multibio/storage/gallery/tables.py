"""The tables of a gallery of the current format, as one transaction sees them."""

from sqlite3 import Connection
from typing import Any, Self

from multibio.storage.gallery.block_table import BlockTable
from multibio.storage.gallery.change_log import ChangeLog
from multibio.storage.gallery.cipher import Cipher, IntegrityError
from multibio.storage.gallery.state import GalleryState

FORMAT_VERSION = 3
# UNIQUE adds a narrow index, so counting a table's rows does not read their content.
TABLE_DEFINITIONS = {
    "settings": "(name TEXT PRIMARY KEY, content BLOB NOT NULL)",
    "blocks": "(id INTEGER PRIMARY KEY UNIQUE, padding BLOB, ids BLOB, columns BLOB)",
    "members": "(tag INTEGER, block INTEGER, PRIMARY KEY (tag, block)) WITHOUT ROWID",
    "digests": "(node INTEGER PRIMARY KEY UNIQUE, children BLOB NOT NULL)",
    "log": "(number INTEGER PRIMARY KEY UNIQUE, entry BLOB NOT NULL)",
}
KEY_CHECK_CONTEXT = ("key", FORMAT_VERSION)
"""It names the format, so that a file cannot be relabelled as one that authenticates less."""


class GalleryTables:
    """Whatever is read through it has been verified against `state`."""

    def __init__(self, sql: Connection, cipher: Cipher, state: GalleryState) -> None:
        self._sql, self._cipher, self.state = sql, cipher, state
        self.blocks = BlockTable(sql, cipher, state)
        self.log = ChangeLog(sql, cipher, state)

    @classmethod
    def initialize(cls, sql: Connection, cipher: Cipher) -> Self:
        """Write the settings of an empty gallery into new tables."""
        settings = {
            "salt": cipher.salt,
            "key": cipher.encrypt(b"", KEY_CHECK_CONTEXT),
            "state": b"",
        }
        sql.executemany("INSERT INTO settings VALUES (?, ?)", settings.items())
        tables = cls(sql, cipher, GalleryState(row_counts={"settings": len(settings)}))
        tables.save_state()
        return tables

    @classmethod
    def load(cls, sql: Connection, cipher: Cipher) -> Self:
        fields = cipher.decrypt_json(read_setting(sql, "state"), "state")
        return cls(sql, cipher, GalleryState(**fields))

    def save_state(self) -> None:
        stored = self._cipher.encrypt_json(vars(self.state), "state")
        self._sql.execute("UPDATE settings SET content = ? WHERE name = 'state'", [stored])

    def read_model(self) -> bytes | None:
        if self.state.model_digest is None:
            return None
        model = self._cipher.decrypt(read_setting(self._sql, "model"), "model")
        if self._hash_model(model) != self.state.model_digest:
            raise IntegrityError("its model has been replaced or edited")
        return model

    def insert_model(self, model: bytes) -> None:
        stored = self._cipher.encrypt(model, "model")
        self._sql.execute("INSERT INTO settings VALUES ('model', ?)", [stored])
        self.state.model_digest = self._hash_model(model)
        self.state.add_row_count("settings", 1)

    def replace_model(self, model: bytes) -> None:
        deletion = self._sql.execute("DELETE FROM settings WHERE name = 'model'")
        self.state.add_row_count("settings", -deletion.rowcount)  # format 1 may have had none
        self.insert_model(model)

    def verify_row_counts(self) -> None:
        """Detect added and deleted rows at once, and not only when they are needed."""
        for table in TABLE_DEFINITIONS:
            (row_count,) = self._sql.execute(f"SELECT count(*) FROM {table}").fetchone()
            expected_count = self.state.row_counts.get(table, 0)
            if row_count != expected_count:
                raise IntegrityError(
                    f"rows have been added or deleted: the table {table!r} has {row_count:,}, and "
                    f"should have {expected_count:,}; restore the whole file from a backup"
                )

    def _hash_model(self, model: bytes) -> str:
        return self._cipher.compute_digest(model, b"model").hex()


def read_setting(sql: Connection, name: str) -> Any:
    """The stored content of a row of `settings`, or None."""
    row = sql.execute("SELECT content FROM settings WHERE name = ?", [name]).fetchone()
    return row and row[0]
