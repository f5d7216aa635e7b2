"""Manifests: one row per capture, with its subject, its files and any metadata."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from multibio.contracts.arguments import FilePath, validate_arguments
from multibio.contracts.errors import InputError, suggest_name
from multibio.contracts.sample import Array
from multibio.datasets.captures import Capture, Source, convert_to_source
from multibio.datasets.delimited import LINE_COLUMN, normalize_column_name
from multibio.datasets.frames import (
    BINARY_TABLE_READERS,
    Columns,
    Frame,
    read_matrix,
    split_columns,
)
from multibio.datasets.tables import raise_on_invalid_cell, read_table, require_column, to_csv
from multibio.io.files import write_new_file

ALLOWED_VALUES = {"split": ("train", "dev", "test", "eval"), "role": ("reference", "probe")}
RESERVED_COLUMNS = ("subject", "id", "group", "attempt", *ALLOWED_VALUES)
SYSTEM_FILE_NAMES = ("thumbs.db", "desktop.ini")
HIDDEN_PREFIXES = (".", "__MACOSX")

_PATH_PATTERN = r"[/\\].*[^0-9]|\.[A-Za-z][A-Za-z0-9]{1,4}$"
"""A separator that is not part of a date or a fraction, or else a suffix."""
_MISSING_CELL_PATTERN = r"(?i)^(#?n/a)?$"

type Bindings = Mapping[str, FilePath | Array]
"""By input name: a column name, or a matrix or .npy or .npz file with a row for each capture."""


class Manifest:
    """The captures to train or test on: one row each, with its subject, files and metadata.

    Every call that takes a manifest also takes any `source` of `Manifest.read`.

    Args:
        table: The cells, as strings.
        root: The directory that its paths are relative to.
        name: Its name in messages.
        arrays: The cells of each column that holds in-memory data instead of paths.
    """

    def __init__(
        self,
        table: pl.DataFrame,
        root: Path,
        name: str,
        arrays: Mapping[str, Sequence[Any]] | None = None,
    ) -> None:
        if table.is_empty():
            raise InputError(f"{name}: lists no samples")
        self.table = table.drop(LINE_COLUMN, strict=False)
        self.root = root
        self.name = name
        self.arrays = arrays or {}

    @classmethod
    def read(cls, source: ManifestLike) -> Manifest:
        """Read and validate a manifest.

        Args:
            source: A CSV, Parquet or .npz file; a directory with one subdirectory per subject; or
                a frame or a dict of columns, whose cells may be paths, arrays, images or bytes.

        Example:
            manifest = multibio.Manifest.read("multibio-demo/data/synthetic-0.csv")
        """
        if isinstance(source, Manifest):
            return source
        if isinstance(source, Frame | Mapping):
            return cls._from_columns(source, Path(), "the manifest")
        if not isinstance(source, str | PathLike):
            raise InputError(
                f"a manifest is a path, a frame or a dict of columns, not {type(source)}"
            )
        path = Path(source)
        if path.is_dir():
            return cls(_scan_subject_directories(path), path, str(path))
        if read_columns := BINARY_TABLE_READERS.get(path.suffix.lower()):
            return cls._from_columns(read_columns(path), path.parent, str(path))
        table = _validate_table(read_table(path, ("subject",)), path)
        return cls(table, path.parent, str(path))

    @classmethod
    def _from_columns(cls, columns: Columns, root: Path, name: str) -> Manifest:
        table, in_memory_columns = split_columns(columns, name)
        arrays = {normalize_column_name(key): cells for key, cells in in_memory_columns.items()}
        table = table.rename(normalize_column_name).fill_nan(None).cast(pl.String).fill_null("")
        require_column(name, "subject", table.columns)
        table = table.with_columns(pl.all().str.strip_chars(), *_create_placeholders(arrays))
        table = _validate_table(table.with_row_index(LINE_COLUMN), Path(name))
        return cls(table, root, name, arrays)

    def bound(self, columns: Bindings | None) -> tuple[Manifest, dict[str, str]]:
        """A copy with a new column for each matrix in `columns`, and each input's column name."""
        column_names = {}
        matrices: dict[str, Any] = {}
        for input_name, binding in (columns or {}).items():
            if isinstance(binding, str | PathLike):
                if not self._is_matrix_file(binding):
                    column_names[input_name] = str(binding)
                    continue
                matrix = read_matrix(Path(binding), input_name)
            else:
                matrix = binding
            if len(matrix) != len(self):
                raise InputError(
                    f"{self.name} has {len(self):,} rows, "
                    f"and the matrix of '{input_name}' {len(matrix):,}"
                )
            column_names[input_name] = normalize_column_name(input_name)
            matrices[normalize_column_name(input_name)] = matrix
        table = self.table.with_columns(_create_placeholders(matrices))
        return Manifest(table, self.root, self.name, {**self.arrays, **matrices}), column_names

    def _is_matrix_file(self, binding: FilePath) -> bool:
        return Path(binding).suffix.lower() in (".npy", ".npz") and str(binding) not in self

    @validate_arguments
    def write(self, path: FilePath) -> None:
        """Save as CSV, with the paths made relative to the new file."""
        if self.arrays:
            raise InputError(f"{self.name}: its cells are in memory, and CSV holds only paths")
        path = Path(path)
        old_root = self.root.resolve()
        new_root = path.parent.resolve()

        def make_relative(cell: str) -> str:
            return Path(os.path.relpath(old_root / cell, new_root)).as_posix() if cell else ""

        path_columns = [
            pl.Series(name, map(make_relative, self.table[name])) for name in self.file_columns
        ]
        write_new_file(path, to_csv(self.table.with_columns(path_columns)))

    def references(self) -> Manifest:
        """The rows whose role is `reference`, or all rows if there is no `role` column."""
        table = self.table.filter(role="reference") if "role" in self else self.table
        return Manifest(table, self.root, self.name, self.arrays)

    def __repr__(self) -> str:
        return f"<Manifest {self.name}: {len(self):,} rows of {', '.join(self.table.columns)}>"

    def __len__(self) -> int:
        return self.table.height

    def __contains__(self, name: str) -> bool:
        return name in self.table.columns

    def get_column(self, name: str) -> Array:
        require_column(self.name, name, self.table.columns)
        return self.table[normalize_column_name(name)].to_numpy().astype(str)

    def codes(self, name: str) -> Array:
        """The column `name` as integer category codes; all zero if there is no such column."""
        if name not in self:
            return np.zeros(len(self), int)
        return np.unique(self.get_column(name), return_inverse=True)[1]

    @cached_property
    def subjects(self) -> Array:
        return self.codes("subject")

    @cached_property
    def file_columns(self) -> list[str]:
        return [
            column.name
            for column in self.table
            if column.name in self.arrays or _is_path_column(column)
        ]

    @cached_property
    def ids(self) -> Array:
        """The `id` column, or else each row's first file, with `#row` added where that repeats."""
        if "id" in self:
            return self.get_column("id")
        nonempty_files = [pl.col(name).replace("", None) for name in self.file_columns]
        base_id = pl.coalesce(*nonempty_files, "subject").str.replace_all("\\", "/", literal=True)
        numbered_id = pl.format("{}#{}", base_id, pl.int_range(1, pl.len() + 1))
        ids = self.table.select(pl.when(base_id.is_unique()).then(base_id).otherwise(numbered_id))
        return ids.to_series().to_numpy().astype(str)

    def list_attempts(self) -> list[list[int]]:
        """The rows of each attempt: those of one subject and split with one `attempt` value."""
        if "attempt" not in self:
            return [[row] for row in range(len(self))]
        keys = [name for name in ("subject", "attempt", "split", "role", "group") if name in self]
        table = self.table.select(*keys, row=pl.int_range(pl.len()))
        own_row = pl.when(pl.col("attempt") == "").then("row").alias("own_row")
        return table.group_by(*keys, own_row, maintain_order=True).agg("row")["row"].to_list()

    def among(self, inputs: Sequence[str], columns: Mapping[str, str]) -> list[str]:
        """The `inputs` that have a column; all if none has, so that `files` reports the error."""
        available_inputs = [name for name in inputs if self._has_input(name, columns)]
        return available_inputs or list(inputs)

    def _has_input(self, name: str, columns: Mapping[str, str]) -> bool:
        return name in columns or normalize_column_name(name) in self

    def files(
        self, inputs: Iterable[str], columns: Mapping[str, str] | None = None
    ) -> dict[str, list[Source | None]]:
        """Each input's file in each row. `columns` binds inputs to columns of other names."""
        inputs = list(inputs)
        columns = columns or {}
        for name in columns:
            if name not in inputs:
                raise InputError(
                    f"no graph has an input named '{name}'; {suggest_name(name, inputs)}"
                )
        if self.file_columns == ["file"] and len(inputs) == 1:  # as from subject directories
            columns = {inputs[0]: "file", **columns}
        for name in inputs:
            if not self._has_input(name, columns):
                raise InputError(
                    f"{self.name}: no column for the input '{name}'; its columns are "
                    f"{', '.join(self.table.columns)}. Bind one with --map {name}=COLUMN"
                )
        return {name: list(self._iter_sources(columns.get(name, name))) for name in inputs}

    def captures(
        self, inputs: Iterable[str], columns: Mapping[str, str] | None = None
    ) -> list[Capture]:
        """One capture for each row: its files for `inputs`, its id and its metadata."""
        files = self.files(dict.fromkeys(inputs), columns)
        meta_table = self.table.drop(
            "subject", "split", "id", "attempt", *self.file_columns, strict=False
        )
        meta_rows = meta_table.to_dicts() or [{}] * len(self)
        captures = []
        for row, capture_id in enumerate(self.ids.tolist()):
            sources = {name: cells[row] for name, cells in files.items()}
            present = {name: source for name, source in sources.items() if source is not None}
            captures.append(Capture(present, capture_id, meta_rows[row]))
        return captures

    def _iter_sources(self, column: str) -> Iterator[Source | None]:
        in_memory_cells = self.arrays.get(normalize_column_name(column))
        for cell in self.get_column(column).tolist():
            if not cell:
                yield None
            elif in_memory_cells is None:
                yield self.root / cell.replace("\\", "/")
            else:
                yield convert_to_source(in_memory_cells[_parse_placeholder(cell)], cell)


type ManifestLike = FilePath | Manifest | Columns


def _is_path_column(column: pl.Series) -> bool:
    """Whether the name is not reserved, and most of the non-empty cells look like paths."""
    if column.name in RESERVED_COLUMNS:
        return False
    nonempty_cells = column.filter(~column.str.contains(_MISSING_CELL_PATTERN))
    return 2 * nonempty_cells.str.contains(_PATH_PATTERN).sum() > len(nonempty_cells)


def _create_placeholders(arrays: Mapping[str, Sequence[Any]]) -> list[pl.Series]:
    """String columns that refer to in-memory cells, as `visible[3]`, and survive row filters."""
    columns = []
    for name, cells in arrays.items():
        placeholders = ["" if cell is None else f"{name}[{row}]" for row, cell in enumerate(cells)]
        columns.append(pl.Series(name, placeholders))
    return columns


def _parse_placeholder(placeholder: str) -> int:
    return int(placeholder.rpartition("[")[2].removesuffix("]"))


def _validate_table(table: pl.DataFrame, path: Path) -> pl.DataFrame:
    """Normalize the reserved columns, and raise `InputError` for the first invalid cell."""
    enum_columns = [name for name in ALLOWED_VALUES if name in table.columns]
    table = table.with_columns(pl.col(name).str.to_lowercase() for name in enum_columns)
    # Directory names on macOS are NFD.
    table = table.with_columns(pl.col("subject").str.normalize("NFC"))
    raise_on_invalid_cell(path, table, pl.col("subject") == "", "subject", "must not be empty")
    for name in enum_columns:
        values = ALLOWED_VALUES[name]
        raise_on_invalid_cell(
            path, table, ~pl.col(name).is_in(values), name, f"must be {' or '.join(values)}"
        )
    if "split" in table.columns:
        table = table.with_columns(pl.col("split").replace("eval", "test"))
    if "id" in table.columns:
        raise_on_invalid_cell(
            path, table, ~pl.col("id").is_first_distinct(), "id", "must not repeat"
        )
    return table


def list_data_files(root: Path, glob: str) -> list[Path]:
    """The sorted files that match `glob`, relative to `root`, without hidden and system files."""
    relative_paths = (path.relative_to(root) for path in root.glob(glob) if path.is_file())
    return sorted(path for path in relative_paths if not _is_hidden(path))


def _is_hidden(path: Path) -> bool:
    if path.name.lower() in SYSTEM_FILE_NAMES:
        return True
    return any(part.startswith(HIDDEN_PREFIXES) and part != ".." for part in path.parts)


def _scan_subject_directories(root: Path) -> pl.DataFrame:
    rows = [(path.parts[0], path.as_posix()) for path in list_data_files(root, "*/**/*")]
    if not rows and (files := list_data_files(root, "*")):
        raise InputError(
            f"{root}: its {len(files):,} file(s) are not in subject folders. One subdirectory per "
            f"subject is expected, as in {root / 'SUBJECT' / files[0]}. If the file names give the "
            "subjects, list the files with `multibio manifest`"
        )
    return pl.DataFrame(rows, schema=["subject", "file"], orient="row")
