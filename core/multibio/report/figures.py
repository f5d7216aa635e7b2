"""The layout of plots as figures: in rows for the HTML report, or singly for a journal column."""

import io
from base64 import b64encode
from collections.abc import Iterator, Mapping
from math import ceil
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from multibio.io.text import printable
from multibio.report.plots import DrawFunction, Legend, Plots

REPORT_STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "grid.color": "#e6e8eb",
    "legend.frameon": False,
    "legend.handlelength": 3,  # long enough to show the dashes beside a marker
    "pdf.fonttype": 42,  # publishers reject Type 3 fonts
    "svg.fonttype": "none",
    "svg.hashsalt": "multibio",
}
JOURNAL_STYLE: Any = REPORT_STYLE | {"font.size": 8}
REPORT_DPI = 160
JOURNAL_DPI = 600
REPRODUCIBLE_METADATA: Any = {
    "svg": {"Date": None, "Creator": None},
    "pdf": {"CreationDate": None},
    "png": {},
}

PAGE_WIDTH_INCHES = 11.5
JOURNAL_PLOT_SIZE_INCHES = (3.5, 2.9)
MAX_PLOTS_PER_ROW = 4
POINTS_PER_INCH = 72
MAX_TITLE_SIZE_POINTS = 9
TITLE_FIT_POINTS_PER_INCH = 105
"""A title fits if its font size times its length is at most this times the plot's width."""
LEGEND_CHARACTER_WIDTH_EMS = 0.6
LEGEND_HANDLE_WIDTH_EMS = 5.8
"""It includes the padding around the handle."""
LEGEND_ROW_HEIGHT_EMS = 1.5


def render_report_figures(plots: Plots) -> dict[str, str]:
    """Each figure of the HTML report as an SVG data URI, by its name in the template."""
    curve_size_inches = (3.8, 3.3) if len(plots.curves) > 1 else (5.5, 4.2)
    with matplotlib.rc_context(REPORT_STYLE):
        figures = {
            "curves": create_figure(plots.curves, curve_size_inches, plots.create_legend()),
            "distributions": create_figure(plots.distributions, (3.8, 2.3)),
        }
        if plots.scatter:
            figures["scatter"] = create_figure({"": plots.draw_boundaries}, (7, 4.6))
        if plots.matrices:
            figures["matrices"] = create_figure(plots.matrices, (3.8, 3.4))
        data_uris = {}
        for name, figure in figures.items():
            svg = _encode_figure(figure, "svg", REPORT_DPI)
            data_uris[name] = f"data:image/svg+xml;base64,{b64encode(svg).decode()}"
    return data_uris


def render_journal_figures(plots: Plots, file_format: str) -> dict[str, bytes]:
    """The content of each plot's file, by title."""
    with matplotlib.rc_context(JOURNAL_STYLE):
        return {
            title: _encode_figure(figure, file_format, JOURNAL_DPI)
            for title, figure in iter_journal_figures(plots)
        }


def iter_journal_figures(plots: Plots) -> Iterator[tuple[str, Figure]]:
    """Each plot's title and figure. The title is not drawn, because a paper has captions."""

    def create_column_figure(draw: DrawFunction, legend: Legend | None = None) -> Figure:
        return create_figure({"": draw}, JOURNAL_PLOT_SIZE_INCHES, legend)

    for title, draw in plots.curves.items():
        yield title, create_column_figure(draw, plots.create_legend(title))
    for name, draw in plots.distributions.items():
        yield f"Scores {name}", create_column_figure(draw)
    for name, draw in plots.matrices.items():
        yield f"FMR {name}", create_column_figure(draw)
    if plots.scatter:
        yield "Boundaries", create_column_figure(plots.draw_boundaries)


def create_figure(
    draw_functions: Mapping[str, DrawFunction],
    plot_size_inches: tuple[float, float],
    legend: Legend | None = None,
) -> Figure:
    """A grid of plots, by title, above `legend` or by default the legend of the last plot."""
    plot_width, plot_height = plot_size_inches
    column_count = min(len(draw_functions), MAX_PLOTS_PER_ROW)
    row_count = ceil(len(draw_functions) / column_count)
    figure_width = min(PAGE_WIDTH_INCHES, column_count * plot_width)
    figure = Figure(layout="constrained")
    for position, (title, draw) in enumerate(draw_functions.items(), 1):
        axes = figure.add_subplot(row_count, column_count, position)
        draw(axes)
        fitting_size = TITLE_FIT_POINTS_PER_INCH * figure_width / column_count / (len(title) + 1)
        title_size = min(MAX_TITLE_SIZE_POINTS, fitting_size)
        axes.set_title(printable(title), fontweight="bold", fontsize=title_size)
    legend_height = _add_legend(figure, legend or axes.get_legend_handles_labels(), figure_width)
    figure.set_size_inches(figure_width, row_count * plot_height + legend_height)
    return figure


def _add_legend(figure: Figure, legend: Legend, width_inches: float) -> float:
    """Add `legend` below the plots, in as many columns as fit, and return its height in inches."""
    handles, names = legend
    labels = [printable(name) for name in names]
    if not labels:
        return 0
    font_size = matplotlib.rcParams["font.size"]
    entry_width_ems = LEGEND_HANDLE_WIDTH_EMS + LEGEND_CHARACTER_WIDTH_EMS * max(map(len, labels))
    entries_per_row = width_inches / (entry_width_ems * font_size / POINTS_PER_INCH)
    column_count = max(1, int(entries_per_row))
    figure.legend(
        handles,
        labels,
        loc="outside lower center",
        ncols=column_count,
        fontsize=font_size * min(1, entries_per_row),
    )
    row_count = ceil(len(labels) / column_count)
    return LEGEND_ROW_HEIGHT_EMS * row_count * font_size / POINTS_PER_INCH


def _encode_figure(figure: Figure, file_format: str, dpi: int) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format=file_format, dpi=dpi, metadata=REPRODUCIBLE_METADATA[file_format])
    return stream.getvalue()
