"""Tables that are not text: polars and pandas frames, dicts of columns, Parquet and NumPy files."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import polars as pl

from multibio.contracts.errors import InputError
from multibio.contracts.sample import Array


@runtime_checkable
class Frame(Protocol):
    """A polars or a pandas frame."""

    @property
    def columns(self) -> Any: ...

    @property
    def shape(self) -> Any: ...


type Columns = Frame | Mapping[str, Any]


def split_columns(table: Columns, name: str) -> tuple[pl.DataFrame, dict[str, Sequence[Any]]]:
    """Return the scalar columns as a frame, and the columns of arrays, images or bytes as lists.

    A named pandas index counts as a column. `name` identifies the table in errors.
    """
    pandas_index = getattr(table, "index", None)
    index_names = [level for level in getattr(pandas_index, "names", ()) if level]
    if index_names:
        table = table.reset_index(index_names)  # type: ignore[union-attr]
    keys = table if isinstance(table, Mapping) else table.columns
    columns = {str(key): _convert_column(table[key]) for key in keys}  # type: ignore[index]
    lengths = sorted({len(column) for column in columns.values()})
    if len(lengths) != 1:
        raise InputError(f"{name}: its columns must be of one length, and have {lengths}")
    scalar_columns = {key: cells for key, cells in columns.items() if isinstance(cells, pl.Series)}
    object_columns = {key: cells for key, cells in columns.items() if key not in scalar_columns}
    return pl.DataFrame(scalar_columns), object_columns


def _convert_column(values: Any) -> Any:
    """Return a series if all cells are scalars, and otherwise a sequence of the cells."""
    if isinstance(values, pl.Series):
        if not (values.dtype.is_nested() or values.dtype in (pl.Object, pl.Binary)):
            return values
        return [cell.to_numpy() if isinstance(cell, pl.Series) else cell for cell in values]
    if not hasattr(values, "__len__") or isinstance(values, str):
        raise InputError(f"a column must be a list or an array, not {type(values).__name__}")
    if isinstance(getattr(values, "dtype", None), np.dtype) and values.dtype != object:
        return values if values.ndim > 1 else pl.Series(np.asarray(values))
    cells = [np.asarray(cell) if isinstance(cell, list) else cell for cell in values]
    if hasattr(values, "isna"):
        for index in np.flatnonzero(values.isna()):
            cells[index] = None
    if not all(isinstance(cell, str | int | float | np.generic | None) for cell in cells):
        return cells
    scalars = [cell.item() if isinstance(cell, np.generic) else cell for cell in cells]
    return pl.Series(scalars, strict=False)


def read_parquet(path: Path, first_row: int = 0, row_count: int | None = None) -> pl.DataFrame:
    try:
        return pl.scan_parquet(path, glob=False).slice(first_row, row_count).collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InputError(f"{path}: not a whole Parquet file: {error}") from error


def read_arrays(path: Path) -> dict[str, Array]:
    """Read a .npz file's arrays by name, or a .npy file's under its stem. Pickles are refused."""
    try:
        with path.open("rb") as stream:
            content = np.load(stream)
            return {path.stem: content} if isinstance(content, np.ndarray) else dict(content)
    except Exception as error:  # NumPy's parser raises many types for a damaged file
        cause = getattr(error, "strerror", None) or f"not a NumPy file of plain arrays ({error})"
        raise InputError(f"{path}: {cause}") from error


def read_matrix(path: Path, name: str) -> Array:
    """Read the matrix called `name`, or the file's only array of two or more dimensions."""
    matrices = {key: array for key, array in read_arrays(path).items() if array.ndim > 1}
    if name in matrices:
        return matrices[name]
    if len(matrices) != 1:
        raise InputError(f"{path}: it must hold one matrix, or one that is named '{name}'")
    return next(iter(matrices.values()))


BINARY_TABLE_READERS: dict[str, Callable[[Path], Columns]] = {
    ".parquet": read_parquet,
    ".pq": read_parquet,
    ".npz": read_arrays,
}
