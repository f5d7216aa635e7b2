"""SQLite files with owner-only permissions and a validated application id and schema."""

import os
import sqlite3
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from threading import RLock
from typing import ClassVar, NamedTuple
from urllib.parse import quote

from multibio.contracts.errors import InputError
from multibio.io.files import wrap_write_errors

BUSY_TIMEOUT_SECONDS = 120
"""How long to wait for another process's transaction."""
ERROR_MESSAGES = {
    "SQLITE_NOTADB": "not a multibio {}",
    "SQLITE_CORRUPT": "the {} is damaged",
    "SQLITE_FULL": "the disk is full; the data stored earlier is intact",
    "SQLITE_IOERR_WRITE": "cannot be written, and nothing was changed; is the disk full?",
}


class FileStamp(NamedTuple):
    """Changes when a file is replaced or written, or when the process forks."""

    identity: tuple[int, int, int]
    """The process id, the device and the inode."""
    version: tuple[int, int, int]
    """The size, `st_mtime_ns` and `st_ctime_ns`. On Windows, the last is the creation time."""


class Database:
    """A connection to `path` that reconnects when the file changes or the process forks.

    Args:
        path: The database file.
        create: Whether to create the file if it does not exist.
    """

    kind: ClassVar[str]
    """The type of file in error messages, such as "gallery"."""
    application: ClassVar[int]
    """The value of `PRAGMA application_id`."""
    tables: ClassVar[Mapping[int, tuple[str, ...]]]
    """The table definitions of each format version."""
    pragmas: ClassVar[tuple[str, ...]] = ("secure_delete=ON", "trusted_schema=OFF")

    def __init__(self, path: Path, create: bool) -> None:
        self.path = path
        self._lock = RLock()
        self._stamp: FileStamp | None = None
        self._close_connection: Callable[[], object] = lambda: None
        if create:
            with wrap_write_errors(path):
                _create_directory(path.parent)
                if not path.exists():
                    path.touch(0o600)

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        """Commit on exit, or roll back on an exception. `write` takes the write lock at once."""
        with self._lock, self._translate_errors():
            stamp = self._read_stamp()
            if stamp != self._stamp:
                self._connect()
                self._stamp = stamp
            with self._begin_transaction(write) as sql:
                yield sql
            if write:
                new_stamp = self._read_stamp()
                if new_stamp.identity == stamp.identity:
                    self._stamp = new_stamp  # this connection's own write needs no reconnect

    def compact(self) -> None:
        """Run VACUUM, which removes every trace of deleted rows from the file."""
        with self._lock, self._translate_errors():
            self._connection.execute("VACUUM")

    def _on_connect(self, version: int) -> None:
        """Called outside any transaction, with each new connection and its format `version`."""

    def _read_stamp(self) -> FileStamp:
        try:
            status = self.path.stat()
        except OSError as error:
            raise InputError(f"{self.path}: no such {self.kind}") from error
        return FileStamp(
            (os.getpid(), status.st_dev, status.st_ino),
            (status.st_size, status.st_mtime_ns, status.st_ctime_ns),
        )

    def _connect(self) -> None:
        self._stamp = None
        self._set_connection(self._open_connection(build_uri(str(self.path.absolute()))))
        is_empty = not self._connection.execute("PRAGMA page_count").fetchone()[0]
        with self._begin_transaction(write=is_empty) as sql:
            # Another process may have created the tables before this one got the write lock.
            if is_empty and not self._read_schema(sql):
                self.path.chmod(0o600)
                self._create(sql)
            version = self._read_version(sql)
        self._on_connect(version)

    def _open_connection(self, uri: str) -> sqlite3.Connection:
        return sqlite3.connect(
            uri,
            timeout=BUSY_TIMEOUT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )

    def _set_connection(self, connection: sqlite3.Connection) -> None:
        self._close_connection()
        self._connection = connection
        self._close_connection = weakref.finalize(self, connection.close)
        for pragma in self.pragmas:
            connection.execute(f"PRAGMA {pragma}")

    def _switch_to_temporary_copy(self) -> None:
        """Until the file changes, use a private copy that SQLite deletes when it is closed."""
        copy = self._open_connection("")
        self._connection.backup(copy)
        self._set_connection(copy)

    @contextmanager
    def _begin_transaction(self, write: bool) -> Iterator[sqlite3.Connection]:
        with self._connection as connection:
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield connection

    def _create(self, sql: sqlite3.Connection) -> None:
        latest_version = max(self.tables)
        for table in self.tables[latest_version]:
            sql.execute(f"CREATE TABLE {table}")
        sql.execute(f"PRAGMA application_id={self.application}")
        sql.execute(f"PRAGMA user_version={latest_version}")

    def _read_schema(self, sql: sqlite3.Connection) -> set[str]:
        return {text for (text,) in sql.execute("SELECT sql FROM sqlite_master WHERE sql NOT NULL")}

    def _read_version(self, sql: sqlite3.Connection) -> int:
        """Validate the application id and the schema, and return the format version."""
        if sql.execute("PRAGMA application_id").fetchone()[0] != self.application:
            raise InputError(f"{self.path}: not a multibio {self.kind}")
        version = sql.execute("PRAGMA user_version").fetchone()[0]
        if version not in self.tables:
            raise InputError(
                f"{self.path}: this {self.kind} has format {version}, and this multibio reads up "
                f"to format {max(self.tables)}; upgrade multibio"
            )
        expected_schema = {f"CREATE TABLE {table}" for table in self.tables[version]}
        if self._read_schema(sql) != expected_schema:
            raise InputError(f"{self.path}: the tables of this {self.kind} have been changed")
        return version

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, UnicodeDecodeError) as error:
            error_name = getattr(error, "sqlite_errorname", "")
            message_template = ERROR_MESSAGES.get(error_name)
            cause = message_template.format(self.kind) if message_template else str(error)
            raise InputError(f"{self.path}: {cause}") from error


def build_uri(path: str) -> str:
    """The SQLite URI that opens an existing file.

    Separators are percent-encoded too, so that the server of a UNC path is not parsed as the URI's
    authority, which SQLite rejects.
    """
    return f"file:{quote(os.fsencode(path), safe='')}?mode=rw"


def _create_directory(directory: Path) -> None:
    """Create a directory and its missing ancestors, with owner-only access, and fsync them.

    Windows ignores a file's mode, but maps a directory's 0o700 to an ACL that its files inherit.
    """
    missing_directories = [path for path in (directory, *directory.parents) if not path.exists()]
    directory.mkdir(0o700, parents=True, exist_ok=True)
    if os.name == "posix":  # Windows cannot open a directory
        for path in missing_directories:
            descriptor = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
