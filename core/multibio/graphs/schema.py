"""A JSON Schema of registry files, with which an editor completes kinds, names and parameters."""

from collections.abc import Mapping
from typing import Any

from pydantic.json_schema import models_json_schema

from multibio.contracts.sample import Json
from multibio.graphs.builder import NO_GUARD
from multibio.graphs.catalog import Catalog
from multibio.graphs.kinds import KINDS

NAME: Json = {"type": "string"}
NAME_OR_LIST: list[Json] = [NAME, {"type": "array", "items": NAME, "minItems": 1}]


def build_registry_schema(catalog: Catalog, graph_summaries: Mapping[str, str]) -> Json:
    """Cover the components that load. `multibio check` validates the wiring."""
    classes, _ = catalog.load_all()
    references, shared_schema = models_json_schema(
        [(component_class, "validation") for component_class in classes.values()]
    )
    definitions = shared_schema.get("$defs", {})
    descriptions: dict[str, dict[str, str]] = {kind: {} for kind in KINDS}
    descriptions["guard"][NO_GUARD] = "Leaves the input without a guard."
    parameter_rules = []
    for (kind, name), component_class in classes.items():
        reference = references[component_class, "validation"]
        parameters = definitions[reference["$ref"].rpartition("/")[2]]
        parameters.pop("required", None)  # an enclosing graph or --set may supply them
        descriptions[kind][name] = parameters.get("description", "")
        parameter_rules.append(
            {
                "if": {"properties": {kind: {"const": name}}, "required": [kind]},
                "then": {"properties": {"with": reference, "from": {"anyOf": NAME_OR_LIST}}},
            }
        )
    node_schema = _build_node_schema(descriptions, graph_summaries) | {"allOf": parameter_rules}
    graphs_schema = _build_mapping_schema(_build_graph_schema(node_schema))
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "multibio registry",
        **_build_object_schema({"graphs": graphs_schema}, required=["graphs"]),
        "$defs": definitions,
    }


def _build_node_schema(
    descriptions: Mapping[str, Mapping[str, str]], graph_summaries: Mapping[str, str]
) -> Json:
    properties = {kind: {"anyOf": [*_list_choices(descriptions[kind]), False]} for kind in KINDS}
    return _build_object_schema(
        {
            **properties,
            "graph": {"anyOf": [*_list_choices(graph_summaries), NAME]},
            "model": {"description": "A ready-made model's name, or a model's file.", **NAME},
            "from": {
                "description": "The inputs and nodes that it reads.",
                "anyOf": [*NAME_OR_LIST, _build_mapping_schema(NAME)],
            },
            "with": {"description": "Parameters; for a graph, as NODE.PARAM.", "type": "object"},
        },
        oneOf=[
            {"required": ["graph"]},
            {"required": ["model"]},
            *({"required": [kind, "from"]} for kind in KINDS),
        ],
    )


def _build_graph_schema(node_schema: Json) -> Json:
    return _build_object_schema(
        {
            "summary": {"description": "One line for `multibio list`.", **NAME},
            "inputs": {
                "description": "The manifest columns that it reads, optionally with data types.",
                "anyOf": [*NAME_OR_LIST, _build_mapping_schema(NAME)],
            },
            "nodes": _build_mapping_schema(node_schema),
            "output": {"description": "The node that gives the result.", **NAME},
            "pooler": {"description": "The method for attempts of several samples.", **NAME},
        },
        required=["inputs", "nodes", "output"],
    )


def _build_object_schema(properties: Json, **rules: Any) -> Json:
    return {"type": "object", "properties": properties, "additionalProperties": False, **rules}


def _build_mapping_schema(value_schema: Json) -> Json:
    return {"type": "object", "additionalProperties": value_schema}


def _list_choices(descriptions: Mapping[str, str]) -> list[Json]:
    return [{"const": name, "description": text} for name, text in descriptions.items()]
