"""Reading unlabelled captures from a directory, a matrix, a table or a list."""

import os
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from multibio.contracts.errors import InputError
from multibio.contracts.sample import Array
from multibio.datasets.captures import Capture
from multibio.datasets.delimited import LINE_COLUMN, normalize_column_name
from multibio.datasets.frames import BINARY_TABLE_READERS, Frame, read_matrix, split_columns
from multibio.datasets.manifest import Bindings, Manifest, ManifestLike, list_data_files
from multibio.datasets.tables import read_table
from multibio.verification.capture_input import AttemptLike, Meta
from multibio.verification.model import Model

type CaptureSource = ManifestLike | Array | Sequence[AttemptLike]


def read_attempts(
    model: Model,
    source: CaptureSource,
    input_name: str | None,
    columns: Bindings | None,
    meta: Meta,
    excluded_path: Path | None,
) -> dict[str, list[Capture]]:
    """Return the attempts of `source`, by id. A directory omits `excluded_path`."""
    path = Path(source) if isinstance(source, str | PathLike) else None
    if path and not path.exists():
        raise InputError(f"{path}: no such file or directory")
    if path and path.is_dir():
        files = _list_files(path, excluded_path)
        ids, values = list(files), list[AttemptLike](files.values())
    else:
        if path and path.suffix.lower() == ".npy":
            source = read_matrix(path, input_name or model.inputs[0])
        if isinstance(source, str | PathLike | Manifest | Frame | Mapping):
            if input_name or meta:
                raise InputError("a table's columns give its inputs and its metadata; use --map")
            manifest, bindings = _read_unlabelled_manifest(source).bound(columns)
            captures = manifest.captures(manifest.among(model.inputs, bindings), bindings)
            return {capture.id: [capture] for capture in captures}
        if isinstance(source, np.ndarray) and source.ndim < 2:
            raise InputError(f"a matrix needs a row per capture, and has the shape {source.shape}")
        values = list(source)
        ids = [str(index) for index in range(len(values))]

    if columns:
        raise InputError("--map is for a table; name the input of other data with --input")
    return {
        attempt_id: _create_attempt(model, value, input_name, meta)
        for attempt_id, value in zip(ids, values, strict=True)
    }


def _create_attempt(model: Model, value: Any, input_name: str | None, meta: Meta) -> list[Capture]:
    if isinstance(value, Path | np.ndarray) and not (input_name or model.find_inputs(value)):
        raise InputError(
            f"{model.name} has the inputs {', '.join(model.inputs)}; name that of the samples with "
            "--input, or give a table with a column for each"
        )
    return model.create_attempt({input_name: value} if input_name else value, "sample", meta)


def _list_files(directory: Path, excluded_path: Path | None) -> dict[str, Path]:
    """By id, which is the relative path with any bytes that are not UTF-8 escaped."""
    directory_path = directory.resolve()
    excluded_path = excluded_path and excluded_path.resolve()
    files = {
        os.fsencode(path.as_posix()).decode(errors="backslashreplace"): directory / path
        for path in list_data_files(directory, "**/*")
        if directory_path / path != excluded_path
    }
    if not files:
        raise InputError(f"{directory}: the directory has no files")
    return files


def _read_unlabelled_manifest(source: ManifestLike) -> Manifest:
    """Read a manifest that needs no `subject` column."""
    if isinstance(source, Manifest):
        return source
    root, name = Path(), "the table"
    if isinstance(source, str | PathLike):
        path = Path(source)
        root, name = path.parent, str(path)
        source = BINARY_TABLE_READERS.get(path.suffix.lower(), read_table)(path)
    table, arrays = split_columns(source, name)
    columns = table.drop(LINE_COLUMN, strict=False).to_dict() | arrays
    row_count = len(next(iter(columns.values())))
    columns = {normalize_column_name(key): cells for key, cells in columns.items()}
    manifest = Manifest.read(columns | {"subject": np.arange(row_count)})
    return Manifest(manifest.table, root, name, manifest.arrays)
