"""Selecting the plugin readers that some captures need."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from multibio.contracts.errors import Failure, InputError, PluginError
from multibio.datasets.captures import Capture, Reader, Source, list_file_inputs
from multibio.graphs.catalog import Catalog

log = logging.getLogger("multibio")


def load_readers(captures: Sequence[Capture], catalog: Catalog) -> dict[str, Reader]:
    """Import the readers for the suffixes of `captures`, and all that go by content."""
    suffixes = {
        source.suffix.lower()
        for capture in captures
        for source in capture.inputs.values()
        if not isinstance(source, np.ndarray)
    }
    if not suffixes:
        return {}
    for file in catalog.files:
        if load_error := catalog.load_errors.get(str(file)):
            log.warning("%s. Its readers, if any, are not used.", load_error)
    readers = {}
    for key in sorted(catalog.entries["reader"]):
        if key in suffixes:
            readers[key] = catalog.find("reader", key)
        elif not key.startswith("."):
            with suppress(PluginError):  # a broken reader must not stop work that does not need it
                readers[key] = catalog.find("reader", key)
    return readers


def find_served_inputs(source: Source, input_names: Sequence[str], catalog: Catalog) -> list[str]:
    """The `input_names` that a file serves if it is given without a name.

    That is the only input, or else each that the file's format says it holds.
    """
    if len(input_names) == 1:
        return list(input_names)
    if isinstance(source, Path) and not source.is_file():
        return []
    try:
        file_inputs = list_file_inputs(source, load_readers([Capture({"file": source})], catalog))
    except Failure as failure:
        raise InputError(failure.detail) from failure
    return [name for name in input_names if name in file_inputs]
