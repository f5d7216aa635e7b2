"""A gallery's file: its key, its verified transactions and the model that it is bound to."""

import os
import secrets
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import ClassVar

from multibio.contracts.errors import InputError
from multibio.io.database import Database
from multibio.storage.component_migration import RecordMigration
from multibio.storage.gallery.cipher import SALT_SIZE, Cipher, IntegrityError
from multibio.storage.gallery.state import Binding
from multibio.storage.gallery.store import Cursor
from multibio.storage.gallery.tables import (
    FORMAT_VERSION,
    KEY_CHECK_CONTEXT,
    TABLE_DEFINITIONS,
    GalleryTables,
    read_setting,
)
from multibio.storage.migrations.galleries import OLD_SCHEMAS, migrate

READ_ONLY_ERRORS = ("SQLITE_READONLY", "SQLITE_CANTOPEN")


class GalleryFile(Database):
    """Opening it checks the key and the model, and migrates an earlier format."""

    kind = "gallery"
    application = 0x6D624761
    tables: ClassVar = OLD_SCHEMAS | {
        FORMAT_VERSION: tuple(f"{name} {columns}" for name, columns in TABLE_DEFINITIONS.items())
    }
    # A commit is the deletion of the journal, which only EXTRA syncs. macOS needs fullfsync.
    pragmas = (*Database.pragmas, "synchronous=EXTRA", "fullfsync=ON")

    def __init__(self, path: Path, create: bool, key: bytes | None) -> None:
        super().__init__(path, create)
        self._key = key
        self._cipher = Cipher(None, b"")
        self._active_tables: GalleryTables | None = None
        self._last_cursor: Cursor | None = None
        """The latest committed state that this object has seen."""
        self.expected_model_id: str | None = None
        """Once it is set, a file that was replaced by another model's gallery is refused."""
        self.column_aliases: Mapping[str, str] = {}
        """The current names of the columns that an earlier release wrote."""
        self.record_migration = RecordMigration()
        """Applied after `column_aliases`, for columns of earlier versions of components."""
        self.stale_columns: set[str] = set()
        """Those that are ignored, since a release has changed their guard's features."""

    def read_binding(self) -> Binding | None:
        with self.open_tables() as tables:
            return Binding(*tables.state.binding) if tables.state.binding else None

    def read_model(self) -> bytes | None:
        """The content of the model's file. A gallery of format 1 has none until it is bound."""
        with self.open_tables() as tables:
            return tables.read_model()

    def bind(self, binding: Binding, model: bytes) -> None:
        """Store a model, unless the gallery has one."""
        with self.open_tables(write=True) as tables:
            if tables.state.model_digest is None:
                tables.state.binding = list(binding)
                tables.insert_model(model)
                tables.log.record("bound")

    @contextmanager
    def open_tables(self, write: bool = False) -> Iterator[GalleryTables]:
        """A transaction on the verified tables. A nested call joins the enclosing transaction."""
        with self._lock:
            if self._active_tables:
                yield self._active_tables
                return
            with self.transaction(write) as sql:
                tables = self._active_tables = self._load_tables(sql)
                initial_state = deepcopy(tables.state) if write else tables.state
                try:
                    yield tables
                finally:
                    self._active_tables = None
                if tables.state != initial_state:
                    tables.save_state()
            self._last_cursor = tables.log.cursor

    def _load_tables(self, sql: sqlite3.Connection) -> GalleryTables:
        tables = GalleryTables.load(sql, self._cipher)
        if self._key and self._last_cursor and tables.log.read_since(self._last_cursor) is None:
            raise InputError(
                f"{self.path}: the encrypted gallery was rolled back, replaced or edited while it "
                "was open. If a backup was restored on purpose, open it again"
            )
        self._last_cursor = tables.log.cursor
        if tables.state.binding and self.expected_model_id not in (None, tables.state.binding[0]):
            raise InputError(f"{self.path}: it is now a gallery of another model; open it again")
        return tables

    def _create(self, sql: sqlite3.Connection) -> None:
        self._create_tables(sql)

    def _create_tables(self, sql: sqlite3.Connection) -> GalleryTables:
        super()._create(sql)
        self._cipher = Cipher(self._key, secrets.token_bytes(SALT_SIZE))
        return GalleryTables.initialize(sql, self._cipher)

    def _on_connect(self, version: int) -> None:
        if version != FORMAT_VERSION and not self._migrate_in_place():
            self._switch_to_temporary_copy()
            self._migrate()
            self._connection.execute("PRAGMA query_only=ON")
        with self._begin_transaction(write=False) as sql:
            salt, key_check = read_setting(sql, "salt"), read_setting(sql, "key")
            self._cipher = self._load_cipher(salt, key_check, KEY_CHECK_CONTEXT)
            tables = GalleryTables.load(sql, self._cipher)
            # Not after another process's own write, whose cost to a reader must stay constant.
            if self._key and self._last_cursor in (None, tables.log.cursor):
                tables.verify_row_counts()

    def _migrate_in_place(self) -> bool:
        """Return False if the file cannot be written."""
        if not (os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK)):
            return False
        try:
            self._migrate()
        except sqlite3.OperationalError as error:  # os.access ignores the ACLs of Windows
            if error.sqlite_errorname.startswith(READ_ONLY_ERRORS):
                return False
            raise
        return True

    def _migrate(self) -> None:
        with self._begin_transaction(write=True) as sql:
            version = self._read_version(sql)  # another process may have come first
            if version != FORMAT_VERSION:
                migrate(sql, version, self._load_cipher, partial(self._create_tables, sql))

    def _load_cipher(self, salt: object, key_check: object, context: object) -> Cipher:
        if not (
            isinstance(salt, bytes) and len(salt) == SALT_SIZE and isinstance(key_check, bytes)
        ):
            raise IntegrityError("its salt or its key check is missing")
        if key_check and self._key is None:
            raise InputError(f"{self.path}: the gallery is encrypted; give its --key-file")
        if self._key and not key_check:
            raise InputError(f"{self.path}: the gallery is not encrypted, so it takes no key")
        cipher = self._cipher if salt == self._cipher.salt else Cipher(self._key, salt)
        try:
            cipher.decrypt(key_check, context)
        except IntegrityError:
            raise InputError(f"{self.path}: the key is not that of this gallery") from None
        return cipher

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            with super()._translate_errors():
                yield
        except IntegrityError as error:
            raise InputError(f"{self.path}: the gallery is damaged: {error}") from error
