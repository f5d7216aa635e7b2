"""The layout of a graph's diagram: a node's column is its longest distance from an input."""

from collections import defaultdict
from typing import NamedTuple

from multibio.graphs.graph import Graph, Node, list_nodes

BOX_WIDTH_PIXELS = 108
BOX_HEIGHT_PIXELS = 42
COLUMN_PITCH_PIXELS = 132
ROW_PITCH_PIXELS = 58


class Box(NamedTuple):
    node: Node
    column: int
    half_row: int
    """Rows are counted in halves, so that a node can be centred between its two sources."""

    @property
    def x(self) -> float:
        return self.column * COLUMN_PITCH_PIXELS

    @property
    def y(self) -> float:
        return self.half_row * ROW_PITCH_PIXELS / 2


class Diagram(NamedTuple):
    boxes: list[Box]
    edges: list[str]
    """SVG path data."""
    width: float
    height: float
    box_width: int = BOX_WIDTH_PIXELS
    box_height: int = BOX_HEIGHT_PIXELS


def compute_layout(graph: Graph) -> Diagram:
    boxes: dict[str, Box] = {}
    edges = []
    occupied_half_rows: dict[int, set[int]] = defaultdict(set)  # by column
    for node in list_nodes(graph.end_nodes):
        source_boxes = [boxes[source.spec_hash] for source in node.inputs]
        if source_boxes:
            column = max(box.column for box in source_boxes) + 1
            half_row = round(sum(box.half_row for box in source_boxes) / len(source_boxes))
        else:
            column = 0
            half_row = max((box.half_row + 2 for box in boxes.values()), default=0)
        while occupied_half_rows[column] & {half_row - 1, half_row, half_row + 1}:
            half_row += 1
        occupied_half_rows[column].add(half_row)
        node_box = boxes[node.spec_hash] = Box(node, column, half_row)
        edges += [_format_edge_path(source_box, node_box) for source_box in source_boxes]
    width = max(box.x for box in boxes.values()) + BOX_WIDTH_PIXELS
    height = max(box.y for box in boxes.values()) + BOX_HEIGHT_PIXELS
    return Diagram(list(boxes.values()), edges, width, height)


def _format_edge_path(source: Box, target: Box) -> str:
    """A line along the row of `source`, and then a Bézier curve in the gap before `target`."""
    start_x = source.x + BOX_WIDTH_PIXELS
    curve_x = target.x - (COLUMN_PITCH_PIXELS - BOX_WIDTH_PIXELS)
    control_x = (curve_x + target.x) / 2
    start_y = source.y + BOX_HEIGHT_PIXELS / 2
    end_y = target.y + BOX_HEIGHT_PIXELS / 2
    curve = f"C{control_x},{start_y} {control_x},{end_y} {target.x},{end_y}"
    return f"M{start_x},{start_y} H{curve_x} {curve}"
