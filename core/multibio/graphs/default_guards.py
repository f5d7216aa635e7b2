"""Where a graph gets default guards: on each input for which its YAML has no guard node."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from multibio.graphs.graph import Node, list_outer_nodes
from multibio.graphs.wiring import DataTypes


class GuardSite(NamedTuple):
    """The position of one default guard."""

    name: str
    role: str
    """Its key in the hook `multibio_default_guards`: "image" or "template"."""
    source: Node
    for_images: bool | None
    """As in `GraphGuard`."""


def find_guard_sites(output: Node, input_name: str, data_types: DataTypes) -> Iterator[GuardSite]:
    """Yield one site for an input of images, and one per matcher for an input of other data.

    If no component declares the input's type, yield both, and let training choose.
    """
    matchers = find_guarded_matchers(output, [input_name])
    if not matchers:
        return
    sample_node = _find_first_crop(matchers[0], input_name, data_types)
    data_type = data_types.get_type(sample_node)
    is_declared = data_type is not None
    if data_type in ("image", None):
        yield GuardSite(f"{input_name}.guard", "image", sample_node, None if is_declared else True)
    if data_type != "image":
        for matcher in matchers:
            for_images = None if is_declared else False
            yield GuardSite(f"{matcher.name}.guard", "template", matcher, for_images)


def find_guarded_matchers[N: Node](output: N, input_names: Iterable[str]) -> list[N]:
    """Return the inputs' matchers that need a guard. Those of a stored model have its guards."""
    outer_hashes = {node.spec_hash for node in list_outer_nodes(output)}
    return [
        matcher
        for matcher in output.find_matchers(input_names)
        if matcher.component.shows_appearance and matcher.spec_hash in outer_hashes
    ]


def _find_first_crop(matcher: Node, input_name: str, data_types: DataTypes) -> Node:
    """Return the input's first preprocessor that may give an image, or else the input's node.

    That is usually a detector's crop. The raw input also shows the background, and later steps
    remove traces of artefacts.
    """
    input_node, *processed_nodes = [
        node
        for node in matcher.walk()
        if node.output_kind == "sample" and node.modalities == {input_name}
    ]
    image_nodes = (node for node in processed_nodes if data_types.get_type(node) in ("image", None))
    return next(image_nodes, input_node)
