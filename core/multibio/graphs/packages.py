"""Identifying the release of the plugin that a component comes from."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from hashlib import sha256
from importlib.metadata import Distribution, distribution
from pathlib import Path
from types import ModuleType
from typing import TypedDict
from weakref import WeakKeyDictionary

from multibio.io.files import hash_repr

CORE_PACKAGE = "multibio"
HASHED_BLOCK_BYTES = 4096
MAX_HASHED_BLOCK_COUNT = 256
"""Of a larger file, such as a network, evenly spaced blocks are hashed, which takes 1 ms."""


class Package(TypedDict):
    """Its keys are stored in models."""

    name: str
    """The distribution's name, or the name of a plugin file."""
    version: str
    """Empty for a plugin file."""
    hash: str
    """Of its code and data files, which may change under one `version`."""
    multibio: str
    """The version of multibio, whose toolkit it may use."""


_packages_by_class: WeakKeyDictionary[type, Package] = WeakKeyDictionary()
_hashes_by_module: WeakKeyDictionary[ModuleType, str] = WeakKeyDictionary()


def register_package(
    component_class: type, plugin_module: ModuleType, plugin_distribution: Distribution | None
) -> None:
    """Call it when the class is imported, so that the hash is that of the code that runs."""
    if component_class in _packages_by_class:
        return
    modules = {plugin_module.__name__: plugin_module}
    for base_class in component_class.__mro__:
        module_name = base_class.__module__
        is_component = hasattr(base_class, "migrates_from")
        if is_component and module_name.partition(".")[0] != CORE_PACKAGE:
            modules.setdefault(module_name, sys.modules.get(module_name, plugin_module))
    name, version = Path(plugin_module.__file__ or "").name, ""
    if plugin_distribution:
        name, version = _read_name_and_version(plugin_distribution)
    hashes = sorted({hash_package(_find_root_module(module)) for module in modules.values()})
    _packages_by_class[component_class] = Package(
        name=name, version=version, hash=hash_repr(hashes), multibio=read_core_version()
    )


def get_package(component_class: type) -> Package | None:
    """Return None for a class that no catalog has loaded."""
    return _packages_by_class.get(component_class)


def describe_package(package: Package, other: Package | None = None) -> str:
    """Return its name and version, with its hash if they do not distinguish it from `other`."""
    description = f"{package['name']} {package['version']}".strip()
    if other and other["version"] == package["version"] and other["hash"] != package["hash"]:
        return f"{description} with content hash {package['hash'][:8]}"
    return description


def find_package_path(module: ModuleType) -> Path:
    """Return the directory of the module's outermost package or, if it has none, its file."""
    file = Path(_find_root_module(module).__file__ or "")
    return file.parent if file.stem == "__init__" else file


def hash_package(module: ModuleType) -> str:
    """Hash the files at `find_package_path`, once for each time that `module` is imported."""
    if module not in _hashes_by_module:
        path = find_package_path(module)
        _hashes_by_module[module] = hash_repr(
            [(file.relative_to(path).parts, _hash_blocks(file)) for file in iter_files(path)]
        )
    return _hashes_by_module[module]


def iter_files(path: Path) -> Iterator[Path]:
    """Yield the files at or below `path` in order, except hidden files and bytecode caches.

    The empty path, which a module without a file has, gives none.
    """
    if path.is_file():
        yield path
    elif path.name and path.is_dir() and os.access(path, os.R_OK):
        for child in sorted(path.iterdir()):
            if not child.name.startswith((".", "__pycache__")):
                yield from iter_files(child)


def _find_root_module(module: ModuleType) -> ModuleType:
    """Return its outermost parent that is not a namespace package."""
    parts = module.__name__.split(".")
    for part_count in range(1, len(parts)):
        parent = sys.modules.get(".".join(parts[:part_count]))
        if parent and parent.__file__:
            return parent
    return module


def _hash_blocks(path: Path) -> str:
    """An unreadable file counts as empty, since the plugin cannot use it either."""
    hasher = sha256()
    with suppress(OSError), path.open("rb", buffering=0) as file:
        size = path.stat().st_size
        hasher.update(str(size).encode())
        stride = max(HASHED_BLOCK_BYTES, size // MAX_HASHED_BLOCK_COUNT)
        for end in range(size, 0, -stride):  # from the end, where a network's last layer is
            file.seek(max(end - HASHED_BLOCK_BYTES, 0))
            hasher.update(file.read(HASHED_BLOCK_BYTES))
    return hasher.hexdigest()


def _read_name_and_version(package: Distribution) -> tuple[str, str]:
    """`Distribution.version` would import the email parser, which takes 13 ms."""
    metadata = package.read_text("METADATA") or package.read_text("PKG-INFO") or ""
    fields = dict(reversed(re.findall(r"^(Name|Version): *(\S+)", metadata, re.MULTILINE)))
    return fields.get("Name", "a package without metadata"), fields.get("Version", "unknown")


@cache
def read_core_version() -> str:
    _, version = _read_name_and_version(distribution(CORE_PACKAGE))
    return version
