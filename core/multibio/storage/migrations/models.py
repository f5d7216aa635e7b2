"""The migrations of model files, in order. They run on every load, and leave the file unchanged."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from multibio.contracts.sample import Json
from multibio.storage.record_schema import list_record_columns

FORMAT_VERSION = 3
FORMAT_1_DEFAULT_FMR = 0.01


def migrate_model(document: Json) -> Json:
    """Return `document` in the current format. Its key "format" keeps the stored version."""
    if document["format"] < 2:
        document = document | _migrate_format_1(document) | {"needs_default_guards": True}
    if document["format"] < 3:
        for policy in _iter_policies(document):
            _convert_familiarity_to_guards(policy)
            policy["column_aliases"] = _map_column_names(policy)
            policy.setdefault("countermeasure", None)
    return document


def _iter_policies(document: Json) -> Iterator[Json]:
    for forms in document["systems"].values():
        yield from (system["policy"] for system in forms)


def _migrate_format_1(document: Json) -> Json:
    """Format 1 has one layout for a graph and another for fusion rules. Format 2 has one."""
    if "rules" in document:
        sources = document["sources"]
        systems = {
            name: [_migrate_format_1_rule(form, sources) for form in forms]
            for name, forms in document["rules"].items()
        }
        return {"inputs": sources, "systems": systems}

    thresholds = []
    for stored in document["thresholds"]:
        if stored:
            rates, values, tail_scale = stored
            stored = [rates, values, tail_scale, rates[0]]
        thresholds.append(stored)
    facts = document["facts"] | {"required": []}
    system = {"policy": _build_format_2_policy(document["graph"], thresholds, []), "facts": facts}
    inputs = [{"name": name} for name in facts["inputs"]]
    return {"inputs": inputs, "systems": {facts["graph"]: [system]}}


def _migrate_format_1_rule(stored: Json, sources: list[Json]) -> Json:
    """A rule has thresholds for all its trials together, and no conflict thresholds.

    With a source missing, the threshold is at least -log(rate), at which a true log-likelihood
    ratio meets the rate. A conflict is a score below the training range, with another score in the
    upper half of its range.
    """
    graph = stored["graph"]
    measured = {float(rate): value for rate, value in stored["facts"]["thresholds"].items()}
    rates = np.array(sorted(measured, reverse=True) or [FORMAT_1_DEFAULT_FMR])
    values = np.array([measured.get(rate, -np.log(rate)) for rate in rates])
    thresholds = [
        [rates, np.maximum(values, -np.log(rates)) if calibration["silent"] else values, 1, 1]
        for calibration in graph["calibrations"]
    ]
    conflict_thresholds = []
    if len(sources) > 1:
        ranges = {source["name"]: source["sign"] * np.array(source["range"]) for source in sources}
        for index, node in enumerate(graph["nodes"][:-1]):
            score_range = ranges[node["method"]]
            conflict_thresholds.append([index, score_range.min(), score_range.mean()])
    return {
        "policy": _build_format_2_policy(graph, thresholds, conflict_thresholds),
        "facts": stored["facts"] | {"fmr": float(rates[-1])},
    }


def _build_format_2_policy(
    graph: Json, thresholds: list[Any], conflict_thresholds: list[Any]
) -> Json:
    calibrations = []
    for stored, pattern_thresholds in zip(graph["calibrations"], thresholds, strict=True):
        slope, offset = stored["line"]
        calibrations.append(
            {
                "silent": stored["silent"],
                "slope": slope,
                "offset": offset,
                "thresholds": pattern_thresholds,
            }
        )
    return {
        "nodes": graph["nodes"],
        "output": len(graph["nodes"]) - 1,
        "calibrations": calibrations,
        "familiarities": [],
        "certainties": conflict_thresholds,
    }


def _convert_familiarity_to_guards(policy: Json) -> None:
    """Format 2 has nodes of the kind "novelty", whose limits are in the list "familiarities".

    Each becomes a guard that holds its own limits. One that two inputs share gets the stricter.
    """
    for familiarity in policy.pop("familiarities"):
        for index in familiarity["views"]:
            node = policy["nodes"][index]
            state = node["state"]
            state["onset"] = min(familiarity["onset"], state.get("onset", np.inf))
            state["slope"] = max(familiarity["slope"], state.get("slope", 0))
        if faults := familiarity.get("faults"):
            node = policy["nodes"][faults.pop("view")]
            node["from"] += faults.pop("sources")
            node["state"]["faults"] = faults
    for node in policy["nodes"]:
        if node["kind"] == "novelty":
            descriptor = node["state"]["descriptor"] = node["with"]["descriptor"]
            method = "familiarity" if descriptor == "picture" else "template-novelty"
            node.update({"kind": "guard", "method": method, "version": "1", "with": {}})


def _map_column_names(policy: Json) -> dict[str, str]:
    """Formats 1 and 2 name a record's columns by node index: "3", or "4.0" for cohort scores."""
    aliases = {}
    for column in list_record_columns(policy["nodes"]):
        if column.content == "output":
            aliases[str(column.node_index)] = column.name
        elif column.content == "cohort scores":
            aliases[f"{column.node_index}.{column.source_index}"] = column.name
    return aliases
