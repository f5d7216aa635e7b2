"""Descriptions of graphs and components, for `multibio show` and the reference pages."""

import inspect
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from multibio.contracts.components import Component
from multibio.contracts.sample import Json
from multibio.graphs.graph import Graph, Node, list_nodes
from multibio.graphs.kinds import KINDS, format_arity
from multibio.io.text import Block, Displayable

BOUND_OPERATORS = {
    "minimum": ">=",
    "exclusiveMinimum": ">",
    "maximum": "<=",
    "exclusiveMaximum": "<",
}
TYPE_DESCRIPTIONS = {"string": "text", "boolean": "true or false", "object": "mapping"}
GUARD_CONDITIONS = {True: "the samples are images", False: "the samples are not images"}


@dataclass(frozen=True, repr=False)
class Description(Displayable):
    """The graph and the components of one name. Print it, or read `info` by kind."""

    name: str
    info: Json

    def summary(self) -> Iterator[Block]:
        for kind, info in self.info.items():
            yield f"{kind} {self.name}: {info['summary']}"
            if kind == "graph":
                yield _build_node_table(info["nodes"] | info["guards"])
                yield from _format_guard_conditions(info["guards"])
            else:
                yield format_traits(kind, info)
                yield build_parameter_table(info) or "No parameters."


def describe_component(component_class: type[Component]) -> Json:
    schema = component_class.model_json_schema()
    class_variables: Json = {
        name: getattr(component_class, name)
        for name in ("direction", "cohort", "takes", "gives", "measures")
        if name in component_class.__class_vars__
    }
    parameters = {
        name: {
            "type": _describe_type(field, schema.get("$defs", {})),
            "required": name in schema.get("required", ()),
            "default": field.get("default"),
            "doc": " ".join(field.get("description", "").split()),
        }
        for name, field in schema["properties"].items()
    }
    return {
        "summary": inspect.cleandoc(component_class.__doc__ or ""),
        "version": component_class.version,
        "arity": component_class.arity,
        **class_variables,
        "parameters": parameters,
    }


def format_traits(kind: str, info: Json) -> str:
    """Return a line on the inputs, the output and the version of a described component."""
    input_name = info.get("takes") or KINDS[kind].input_kinds[0]
    plural_suffix = "" if info["arity"][1] == 1 else "s"
    sentences = [f"Takes {format_arity(info['arity'])} {input_name}{plural_suffix}."]
    if output_name := info.get("direction") or info.get("gives"):
        sentences.append(f"Gives {'an' if output_name[0] in 'aeiou' else 'a'} {output_name}.")
    if measures := info.get("measures"):
        sentences.append(f"Measures {', '.join(measures)}.")
    if info.get("cohort", "unused") != "unused":
        sentences.append(f"A cohort is {info['cohort']}.")
    sentences.append(f"Version {info['version']}.")
    return " ".join(sentences)


def build_parameter_table(info: Json) -> list[list[str]]:
    """Return a header and a row per parameter, or an empty list if there is no parameter."""
    rows = []
    for name, parameter in info["parameters"].items():
        default = "required" if parameter["required"] else json.dumps(parameter["default"])
        rows.append([name, parameter["type"], default, parameter["doc"]])
    return [["Parameter", "Type", "Default", "Meaning"], *rows] if rows else []


def describe_graph(graph: Graph) -> Json:
    all_nodes = list_nodes(graph.end_nodes)
    names = {node.spec_hash: node.name for node in all_nodes}

    def describe_node(node: Node) -> Json:
        return {
            "kind": node.kind,
            "component": node.method,
            "from": [names[source.spec_hash] for source in node.inputs],
            "with": node.component.model_dump(mode="json", exclude_unset=True),
        }

    guards = {}
    for node, for_images in graph.guards:
        guards[node.name] = describe_node(node)
        if for_images is not None:
            guards[node.name]["if"] = GUARD_CONDITIONS[for_images]
    return {
        "summary": graph.summary,
        "inputs": graph.inputs,
        "nodes": {
            node.name: describe_node(node)
            for node in all_nodes
            if node.kind not in ("input", "guard")
        },
        "guards": guards,
        "output": graph.output.name,
    }


def _describe_type(field: Json, definitions: Json) -> str:
    """Summarise a parameter's JSON Schema in a few words."""
    if "$ref" in field:
        field = definitions[field["$ref"].rpartition("/")[2]]
    if "anyOf" in field:
        return " or ".join(_describe_type(member, definitions) for member in field["anyOf"])
    if "enum" in field or "const" in field:
        return " or ".join(map(str, field.get("enum") or [field["const"]]))
    if "prefixItems" in field:
        return f"[{', '.join(_describe_type(item, definitions) for item in field['prefixItems'])}]"
    if "items" in field:
        return f"[{_describe_type(field['items'], definitions)}, ...]"
    if field.get("format", "").endswith("path"):
        return "file"
    type_name = field.get("type", "anything")
    bounds = [f"{sign} {field[key]:g}" for key, sign in BOUND_OPERATORS.items() if key in field]
    return f"{TYPE_DESCRIPTIONS.get(type_name, type_name)} {' and '.join(bounds)}".strip()


def _build_node_table(nodes: dict[str, Any]) -> list[list[str]]:
    rows = [["Node", "Kind", "Component", "From", "With"]]
    for name, node in nodes.items():
        parameters = ", ".join(f"{key}={json.dumps(value)}" for key, value in node["with"].items())
        rows.append([name, node["kind"], node["component"], ", ".join(node["from"]), parameters])
    return rows


def _format_guard_conditions(guards: Json) -> Iterator[str]:
    for name, guard in guards.items():
        if "if" in guard:
            yield f"'{name}' applies only if {guard['if']}."
