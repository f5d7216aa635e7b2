"""Hashing the source code that a cached result depends on."""

import ast
import sys
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from multibio.io.files import hash_file, hash_repr

LIBRARY_DIRECTORY_NAMES = {"site-packages", "dist-packages"}


class _SourceSummary(NamedTuple):
    hash: str
    imported_packages: set[str]


def hash_module_code(module_name: str) -> str:
    """Hash a module's whole package, and all that it imports except installed libraries."""
    top_level_module = sys.modules[module_name.partition(".")[0]]
    files = [Path(top_level_module.__file__ or "")]
    hashes = []
    for file in files:  # the loop appends to the list
        is_package = file.name == "__init__.py"
        summary = _summarize_package(file.parent) if is_package else _summarize_files([file])
        hashes.append(summary.hash)
        imported_files = {
            imported_file
            for package in summary.imported_packages
            for imported_file in _find_module_files(package)
            if LIBRARY_DIRECTORY_NAMES.isdisjoint(imported_file.parts)
        }
        files += sorted(imported_files - set(files))
    return hash_repr(hashes)


@cache
def _summarize_package(directory: Path) -> _SourceSummary:
    files = sorted(directory.rglob("*.py"))
    # The core imports only installed libraries, and parsing it would slow every run.
    return _summarize_files(files, parse_imports=directory.name != "multibio")


def _summarize_files(files: list[Path], parse_imports: bool = True) -> _SourceSummary:
    packages = set()
    if parse_imports:
        packages = {name.partition(".")[0] for file in files for name in _parse_imports(file)}
        packages -= {*sys.stdlib_module_names, "__main__"}
    return _SourceSummary(hash_repr([hash_file(file) for file in files]), packages)


def _parse_imports(file: Path) -> set[str]:
    """Return the absolute module names that `file` imports."""
    module_names = set()
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                module_names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                module_names.add(node.module or "")
    return module_names


def _find_module_files(module_name: str) -> list[Path]:
    """Return a module's file, or all files of a namespace package."""
    try:
        spec = find_spec(module_name)
    except ImportError, ValueError:
        return []
    if spec is None:
        return []
    if spec.has_location:
        return [Path(spec.origin or "")]
    directories = spec.submodule_search_locations or ()
    return [file for directory in directories for file in Path(directory).rglob("*.py")]
