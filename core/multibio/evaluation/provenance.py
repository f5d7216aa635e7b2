"""The record from which a run can be repeated."""

import math
import platform
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from os import PathLike, fspath
from typing import Any

from multibio.contracts.sample import Json
from multibio.evaluation.options import RunOptions
from multibio.graphs.graph import Node, list_nodes

RECORDED_PACKAGES = (
    *("multibio", "numpy", "scipy", "numba", "scikit-learn", "PyWavelets", "pillow", "onnxruntime"),
    *("opencv-contrib-python-headless", "opencv-contrib-python"),
    *("opencv-python-headless", "opencv-python"),
)
"""Those whose versions can change a result."""
UNRECORDED_ARGUMENTS = ("registry", "progress", "workers", "cache", "scheduler", "save")
"""They change no result, or the graphs record their effect."""
DATA_ARGUMENTS = ("manifest", "scores", "train")
IN_MEMORY_PLACEHOLDER = "(in memory)"
MAX_RECORDED_ITEMS = 32
"""A longer list counts as data."""


def record_arguments(arguments: Mapping[str, Any]) -> Json:
    """Convert a call's arguments to JSON values, with a placeholder for data in memory."""
    record = {}
    for name, value in arguments.items():
        if name in DATA_ARGUMENTS and isinstance(value, Mapping):
            record[name] = IN_MEMORY_PLACEHOLDER
        elif name not in UNRECORDED_ARGUMENTS:
            record[name] = _to_json(value)
    return record


def describe_provenance(
    options: RunOptions, data_hash: str, end_nodes: Mapping[str, Sequence[Node]]
) -> Json:
    """`end_nodes` has each graph's output node, and then its gates."""
    nodes = [node for ends in end_nodes.values() for node in list_nodes(ends) if node.component]
    versions = {"python": platform.python_version()}
    for package in RECORDED_PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return {
        "call": options.call,
        "arguments": options.arguments,
        "data_hash": data_hash,
        "seed": options.arguments["seed"],
        "graphs": {name: _describe_graph(ends) for name, ends in end_nodes.items()},
        "components": {node.method: node.component.version for node in nodes},
        "versions": versions,
    }


def _describe_graph(end_nodes: Sequence[Node]) -> Json:
    """Return the graph in a registry's form, with sub-graphs expanded and every parameter."""
    nodes = list_nodes(end_nodes)
    names = {node.spec_hash: node.name.replace(".", "/") for node in nodes}
    return {
        "inputs": [node.name for node in nodes if not node.component],
        "nodes": {
            names[node.spec_hash]: {
                node.kind: node.method,
                "from": [names[source.spec_hash] for source in node.inputs],
                "with": node.settings,
            }
            for node in nodes
            if node.component
        },
        "output": names[end_nodes[0].spec_hash],
    }


def _to_json(value: Any) -> Any:
    if isinstance(value, PathLike):
        return fspath(value)
    if isinstance(value, list | tuple) and len(value) <= MAX_RECORDED_ITEMS:
        return list(map(_to_json, value))
    if isinstance(value, dict):
        return {str(key): _to_json(item) for key, item in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)  # JSON has no infinity
    return value if isinstance(value, str | int | float | None) else IN_MEMORY_PLACEHOLDER
