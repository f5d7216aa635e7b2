"""The report: one self-contained HTML file."""

import json
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from multibio.graphs.graph import Graph
from multibio.report import paragraphs, tables
from multibio.report.diagram import compute_layout
from multibio.report.figures import render_report_figures
from multibio.report.plots import Plots
from multibio.report.sections import build_sections

MAX_FAILURE_ROWS = 200


def render_report(plots: Plots, graphs: Sequence[Graph]) -> str:
    environment = Environment(
        loader=PackageLoader("multibio.report", "."), autoescape=True, undefined=StrictUndefined
    )
    return environment.get_template("page.html").render(
        metrics=plots.metrics,
        tables=tables,
        paragraphs=paragraphs,
        sections=build_sections(plots.metrics),
        figures=render_report_figures(plots),
        graphs=[(graph, compute_layout(graph)) for graph in graphs],
        max_failure_rows=MAX_FAILURE_ROWS,
        to_json=json.dumps,
    )
