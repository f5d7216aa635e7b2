"""File hashing, atomic writes, and the translation of `OSError` to `InputError`."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from multibio.contracts.errors import InputError


def hash_file(path: Path) -> str:
    """The SHA-256 hex digest of the content of `path`."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    with wrap_read_errors(path), path.open("rb", buffering=0) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_repr(*values: object) -> str:
    """A 24-digit hash of the `repr` of `values`. Models and galleries store such hashes."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:24]


@contextmanager
def wrap_read_errors(path: Path) -> Iterator[None]:
    """Raise any `OSError` as an `InputError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Raise any `OSError` as an `InputError` that says that `path` cannot be written."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from error


@contextmanager
def replace_atomically(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """Yield a staging file that replaces `path` on success. On any error `path` is unchanged.

    Windows ignores a file's `mode`, but gives a directory of mode 0o700 an owner-only ACL. A
    private file is created in such a directory, and keeps that ACL when it is moved.
    """
    staging_directory = path.with_name(f".{os.urandom(8).hex()}.part")
    staged_path = staging_directory / path.name
    is_private = not mode & 0o077
    with wrap_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        staging_directory.mkdir(0o700 if is_private else 0o777)
        try:
            staged_path.touch(mode, exist_ok=False)
            yield staged_path
            staged_path.replace(path)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)


def write_file(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Write `content` atomically, replacing any file at `path`."""
    with replace_atomically(path, mode) as staged_path:
        staged_path.write_bytes(content)


def write_new_file(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Write `content` atomically. Raises `InputError` if `path` exists with other content."""
    if path.exists() and not (path.is_file() and path.read_bytes() == content):
        raise create_overwrite_error(path)
    write_file(path, content, mode)


def create_overwrite_error(path: Path) -> InputError:
    """The error for an existing file that multibio did not write, and so does not replace."""
    return InputError(f"{path}: it exists and may be your own work; move it, or write elsewhere")
