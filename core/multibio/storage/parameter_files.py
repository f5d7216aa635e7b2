"""Finding a file that a stored parameter names, wherever it is now, by its content hash."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from multibio.contracts.components import Component
from multibio.contracts.errors import InputError
from multibio.graphs.catalog import Catalog
from multibio.graphs.fitted import hash_component_file
from multibio.graphs.packages import iter_files


def find_file(
    component_class: type[Component], file_hash: str, candidates: Iterable[Path]
) -> Path | None:
    for candidate in candidates:
        with suppress(InputError, OSError):
            if hash_component_file(component_class, candidate) == file_hash:
                return candidate
    return None


def iter_candidate_paths(
    path: str, directories: Sequence[Path], catalog: Catalog
) -> Iterator[Path]:
    """Yield the stored `path`; each of its suffixes below `directories` and wherever packages are
    installed; and last the plugins' other files of its type, in case it was renamed."""
    yield Path(path)
    parts = PureWindowsPath(path).parts  # it splits at either separator
    plugin_paths = catalog.list_package_paths()
    roots = [*directories, *(plugin.parent for plugin in plugin_paths), *map(Path, sys.path)]
    for root in dict.fromkeys(roots):
        for part_count in range(1, len(parts)):
            yield root.joinpath(*parts[-part_count:])
    for plugin_path in plugin_paths:
        yield from (file for file in iter_files(plugin_path) if file.suffix == Path(path).suffix)
