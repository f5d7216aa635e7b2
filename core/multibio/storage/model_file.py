"""Model files: private, written atomically, and versioned."""

import os
from hashlib import sha256
from pathlib import Path

from multibio.contracts.errors import InputError
from multibio.contracts.sample import Json
from multibio.io.files import create_overwrite_error, replace_atomically, wrap_read_errors
from multibio.io.serialization import decode
from multibio.storage.migrations.format1_backup import get_backup_path

MAX_MODEL_BYTES = 1 << 30


def read_model(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"{path}: no such model file")
    _validate_size(path, path.stat().st_size)
    with wrap_read_errors(path):
        return path.read_bytes()


def write_model(path: Path, content: bytes, kind: str) -> None:
    """Write a model. Only another model of the same `kind` is replaced."""
    require_replaceable(path, kind)
    _validate_size(path, len(content))
    if path.exists():
        old_content = read_model(path)
        if old_content != content and decode_model(old_content, path)["format"] == 1:
            backup_path = get_backup_path(path, sha256(old_content).hexdigest())
            require_replaceable(backup_path, kind)
            _write_atomically(backup_path, old_content)
    _write_atomically(path, content)


def require_replaceable(path: Path, kind: str) -> None:
    """Raise `InputError` if `path` exists and is not a model of `kind`."""
    try:
        if not path.exists() or decode_model(read_model(path), path).get("kind") == kind:
            return
    except InputError:
        pass
    raise create_overwrite_error(path)


def decode_model(content: bytes, name: str | Path) -> Json:
    """Return the document in a model file, in whichever format it has."""
    try:
        document = decode(content)
        if not isinstance(document, dict) or "format" not in document:
            raise ValueError("it has no format version")
    except ValueError as error:
        raise InputError(f"{name}: not a multibio model, or a damaged one: {error}") from error
    return document


def _write_atomically(path: Path, content: bytes) -> None:
    with replace_atomically(path, 0o600) as temporary_path, temporary_path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _validate_size(path: Path, byte_count: int) -> None:
    if byte_count > MAX_MODEL_BYTES:
        raise InputError(
            f"{path}: at {byte_count:,} bytes it is past the limit of 1 GB for a model"
        )
