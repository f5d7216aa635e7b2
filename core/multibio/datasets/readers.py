"""Plugins' readers: matching one to a file, and calling it on bytes without writing to disk.

A reader's key is a lower-case suffix, such as ".npy", or else a signature: the first bytes of its
files, decoded as Latin-1. The key of a `FileFormat` is only its name.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

from multibio.contracts.errors import Failure, Reason
from multibio.contracts.hooks import FileFormat
from multibio.contracts.sample import Array, Sample

type ReaderResult = Array | Sample | list[Sample]
type PathReader = Callable[[Path], ReaderResult]
type Reader = PathReader | FileFormat

HEADER_BYTES = 32
"""How much of a file is read to detect its format."""
MEMORY_DIRECTORY = "/dev/shm"
"""Linux's tmpfs. Unlike a memfd, a file in it has a suffix, and `Path.resolve` works on it."""


@dataclass(frozen=True)
class BytesReader:
    """A [reader](../plugins.md#readers) that needs no path, so that an upload is never a file.

    Args:
        func: A function from a file's bytes to an array or a `Sample`.
        multi_sample: Whether `func` may return a list of samples, such as frames or fingers.
    """

    func: Callable[[bytes], ReaderResult]
    multi_sample: bool = False

    def __call__(self, path: Path) -> ReaderResult:
        try:
            content = path.read_bytes()
        except OSError as error:
            raise Failure(Reason.UNREADABLE, f"{path}: {describe_error(error)}") from error
        return read_content(self, content, str(path))


def read_header(stream: BinaryIO) -> bytes:
    """Read the first `HEADER_BYTES` bytes, and rewind `stream`."""
    header = stream.read(HEADER_BYTES)
    stream.seek(0)
    return header


def detect_reader(readers: Mapping[str, Reader], stream: BinaryIO) -> Reader | None:
    """The first of `readers` whose signature `stream` begins with, else the first to detect it."""
    header = read_header(stream).decode("latin-1")
    for key, reader in readers.items():
        if callable(reader) and not key.startswith(".") and header.startswith(key):
            return reader
    for reader in readers.values():
        if isinstance(reader, FileFormat):
            stream.seek(0)
            with suppress(Exception):  # a broken plugin must not stop work that does not need it
                if reader.detect(stream):
                    return reader
    return None


def load_function(target: str | Callable[..., Any]) -> Callable[..., Any]:
    """A function of a `FileFormat`, which is imported if it is the string "module:name"."""
    return resolve_name(target) if isinstance(target, str) else target


def get_reader_module(reader: Reader) -> str:
    """The name of the module that holds the code of `reader`."""
    if isinstance(reader, FileFormat):
        return load_function(reader.read).__module__
    return getattr(reader, "func", reader).__module__


def read_content(reader: PathReader, content: bytes, name: str) -> ReaderResult:
    """Call `reader` on `content`. Any error becomes a `Failure` that calls the file `name`."""
    if not isinstance(reader, BytesReader):
        return _read_temporary_file(reader, content, name)
    with wrap_reader_errors(name):
        return reader.func(content)


@contextmanager
def wrap_reader_errors(name: str) -> Iterator[None]:
    """Raise any error as a `Failure` that calls the file `name`."""
    try:
        yield
    except Failure as failure:
        raise Failure(failure.reason, f"{name}: {failure.detail}") from failure
    except Exception as error:  # each reader has its own exception types for corrupt files
        raise Failure(Reason.UNREADABLE, f"{name}: {describe_error(error)}") from error


def describe_error(error: Exception) -> str:
    """The cause of an error, without the path that an `OSError` would add."""
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def _read_temporary_file(reader: PathReader, content: bytes, name: str) -> ReaderResult:
    parent_directory = MEMORY_DIRECTORY if os.access(MEMORY_DIRECTORY, os.W_OK) else None
    # Windows cannot delete a file while the reader's result still maps it.
    with TemporaryDirectory(dir=parent_directory, ignore_cleanup_errors=True) as directory:
        path = Path(directory, f"sample{Path(name).suffix}")
        path.write_bytes(content)
        try:
            return reader(path)
        except Failure as failure:
            raise Failure(failure.reason, failure.detail.replace(str(path), name)) from failure
        except Exception as error:
            cause = describe_error(error).replace(str(path), name)
            raise Failure(Reason.UNREADABLE, f"{name}: {cause}") from error
