"""The plots of an evaluation. Each draws on one `Axes`, and `figures` lays them out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from statistics import NormalDist
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator, NullLocator

from multibio.contracts.sample import Array, Json
from multibio.io.text import format_short_percent, printable
from multibio.metrics.rates import PlotData
from multibio.report.scatter_data import Scatter
from multibio.report.tables import format_category, get_systems_and_sources, has_only_detectors

LINE_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#222222")
LINE_STYLES = ("-", "--", ":", "-.")
LINE_MARKERS = ("o", "s", "^", "D", "v", "x", "+")
"""With `LINE_STYLES`, they tell 28 curves apart in greyscale."""
MARKER_SPACING = 0.18
"""As a share of the diagonal of the axes."""
MIN_VERTEX_COUNT = 2000
DEPLOYED_POINT_STYLE: Any = {
    "marker": "*",
    "markersize": 11,
    "markeredgecolor": "black",
    "linestyle": "",
}
CLASS_COLORS = {"genuine": "#2f7fb0", "impostor": "#f3c19d", "attack": "#9a9fa5"}
"""They differ in luminance too."""
CLASS_MARKERS = {"genuine": ".", "impostor": ".", "attack": "x"}
BOUNDARY_OUTLINE = withStroke(linewidth=2.6, foreground="white")
DETECTOR_CLASS_LABELS = {"genuine": "Bona fide", "impostor": "Attack"}
DET_TICK_RATES = (0.01, 1e-3, 0.2, 1e-4, 0.5, 0.05, 1e-5, 1e-6, 1e-7, 1e-8)
"""In order of priority, for axes that have no room for all of them."""
CMC_TOP_MARGIN = 0.05
DET_AXIS_MAX_RATE = 0.6
DET_CLIP_RATE = 0.999
"""The probit of a rate of 1 is infinite."""
MAX_TICK_COUNT = 6
"""The most tick labels that fit across a journal column."""
MAX_ANNOTATED_GROUP_COUNT = 8
"""Up to this many groups, each cell of a matrix shows its rate."""
MAX_GROUP_LABEL_LENGTH = 24

type DrawFunction = Callable[[Axes], None]
type Legend = tuple[list[Any], list[str]]
"""Handles and labels."""

probit = np.vectorize(NormalDist().inv_cdf)
"""Importing SciPy for `ndtri` would take longer than drawing the plots."""


@dataclass(frozen=True, eq=False)
class Plots:
    metrics: Json
    plot_data: Mapping[str, PlotData]
    """By system name."""
    scatter: Scatter | None
    score_label: str
    """The label of a score axis."""

    @property
    def curves(self) -> dict[str, DrawFunction]:
        """The plots with one line for each system, by title."""
        curves: dict[str, DrawFunction] = {"DET": self._draw_det}
        if not has_only_detectors(self.metrics):
            curves["ROC"] = self._draw_roc
        if all("cmc" in system for system in self._systems.values()):
            curves |= {"CMC": self._draw_cmc, "Open set": self._draw_open_set}
        return curves

    @property
    def distributions(self) -> dict[str, DrawFunction]:
        """The score histograms, by system name."""
        return {name: partial(self._draw_distribution, name) for name in self.metrics["systems"]}

    @property
    def matrices(self) -> dict[str, DrawFunction]:
        """The FMR between groups for each system and covariate, by title."""
        matrices: dict[str, DrawFunction] = {}
        for name, system in self.metrics["systems"].items():
            for column, group_metrics in system.get("groups", {}).items():
                matrix = group_metrics.get("matrix")
                if matrix and matrix["groups"]:
                    matrices[f"{name} by {column}"] = partial(_draw_fmr_matrix, matrix)
        return matrices

    def create_legend(self, title: str = "DET") -> Legend:
        """The legend of one of `curves`. That of the DET serves all of them."""
        handles = [Line2D([], [], **self._get_line_style(name)) for name in self._systems]
        labels = list(self._systems)
        if title in ("DET", "ROC") and any(
            "deployed" in system for system in self._systems.values()
        ):
            handles.append(Line2D([], [], color="white", **DEPLOYED_POINT_STYLE))
            labels.append("As deployed")
        return handles, labels

    def draw_boundaries(self, axes: Axes) -> None:
        assert self.scatter
        for trial_class, points in self.scatter.points.items():
            style: Any = {
                "color": CLASS_COLORS[trial_class],
                "label": self._get_class_label(trial_class),
            }
            axes.plot(
                *points.T, CLASS_MARKERS[trial_class], ms=3, mew=0.5, rasterized=True, **style
            )
        for name, margin in self.scatter.margins.items():
            line_style = self._get_line_style(name)
            # Matplotlib omits labels that begin with "_".
            axes.plot([], [], label=f" {name}" if name.startswith("_") else name, **line_style)
            if margin.min() < 0 < margin.max():
                contours = axes.contour(*self.scatter.grid, margin, [0])
                for segment in contours.allsegs[0]:  # a contour cannot have markers
                    axes.plot(*segment.T, path_effects=[BOUNDARY_OUTLINE], **line_style)
                contours.remove()
        axes.xaxis.set_major_locator(MaxNLocator(MAX_TICK_COUNT - 1))
        x_name, y_name = self.scatter.source_names
        axes.set(xlabel=printable(x_name), ylabel=printable(y_name))

    @cached_property
    def _systems(self) -> Json:
        return get_systems_and_sources(self.metrics)

    def _get_line_style(self, system_name: str) -> dict[str, Any]:
        """A system has the same style in every plot."""
        index = list(self._systems).index(system_name)
        return {
            "color": LINE_COLORS[index % len(LINE_COLORS)],
            "linestyle": LINE_STYLES[index % len(LINE_STYLES)],
            "linewidth": 1.3,
            "marker": LINE_MARKERS[index % len(LINE_MARKERS)],
            "markersize": 4.5,
            "markerfacecolor": "white",
            # Staggered, so that coincident curves show the markers of each.
            "markevery": (MARKER_SPACING * index / len(self._systems), MARKER_SPACING),
        }

    def _get_class_label(self, trial_class: str) -> str:
        if has_only_detectors(self.metrics):
            return DETECTOR_CLASS_LABELS[trial_class]
        return trial_class.title()

    def _draw_curve(self, axes: Axes, system_name: str, x: Array, y: Array) -> None:
        """Subdivide the segments, because a marker can only be at a vertex."""
        steps_per_segment = max(1, MIN_VERTEX_COUNT // len(x))
        positions = np.arange(steps_per_segment * (len(x) - 1) + 1) / steps_per_segment
        vertices = [np.interp(positions, np.arange(len(x)), values) for values in (x, y)]
        axes.plot(*vertices, **self._get_line_style(system_name))

    def _mark_deployed_point(self, axes: Axes, system_name: str, x: Any, y: Any) -> None:
        color = self._get_line_style(system_name)["color"]
        axes.plot(x, y, color=color, clip_on=False, zorder=3, **DEPLOYED_POINT_STYLE)

    def _compute_min_rate(self, trial_class: str) -> float:
        """The rate of one error in `trial_class`, at most 1%. Zero is drawn at half this rate."""
        return min(0.01, *(1 / system["counts"][trial_class] for system in self._systems.values()))

    def _draw_det(self, axes: Axes) -> None:
        min_fmr = self._compute_min_rate("impostor")
        zero_fnmr = self._compute_min_rate("genuine") / 2
        for name, data in self.plot_data.items():
            fnmr = data.fnmr.clip(zero_fnmr, DET_CLIP_RATE)
            fmr = data.fmr.clip(min_fmr / 2, DET_CLIP_RATE)
            self._draw_curve(axes, name, probit(fmr), probit(fnmr))
            if point := self._systems[name].get("deployed"):
                rates = np.clip(
                    [point["fmr"], point["fnmr"] or 0], [min_fmr, zero_fnmr], DET_AXIS_MAX_RATE
                )
                self._mark_deployed_point(axes, name, *probit(rates))
        axes.axline((0, 0), slope=1, color="#aab", linewidth=0.7, zorder=1)
        x_limits = probit([min_fmr, DET_AXIS_MAX_RATE])
        y_limits = probit([0.8 * zero_fnmr, DET_AXIS_MAX_RATE])
        for axis, limits in ((axes.xaxis, x_limits), (axes.yaxis, y_limits)):
            tick_rates = _select_det_ticks(*limits)
            axis.set_ticks(probit(tick_rates), [_format_tick(rate) for rate in tick_rates])
        axes.set(xlim=x_limits, ylim=y_limits)
        if has_only_detectors(self.metrics):
            axes.set(xlabel="APCER, all attacks pooled (%)", ylabel="BPCER (%)")
        else:
            axes.set(xlabel="False match rate (%)", ylabel="False non-match rate (%)")

    def _draw_roc(self, axes: Axes) -> None:
        """Unlike the DET, it is over all trials, with those that have no score."""
        min_far = self._compute_min_rate("impostor")
        for name, data in self.plot_data.items():
            system = self._systems[name]
            scored_share = 1 - system["counts"]["impostor_failed"] / system["counts"]["impostor"]
            far = np.maximum(data.fmr * scored_share, min_far / 2)
            self._draw_curve(axes, name, far, 100 * (1 - data.frr))
            if point := system.get("deployed"):
                self._mark_deployed_point(
                    axes, name, max(point["far"], min_far), 100 * point["gar"]
                )
        _set_log_rate_axis(axes, min_far)
        axes.set(xlabel="False accept rate (%)", ylabel="Genuine accept rate, 1 − FRR (%)")

    def _draw_cmc(self, axes: Axes) -> None:
        for name, system in self._systems.items():
            percentages = 100 * np.array(system["cmc"]["rates"])
            self._draw_curve(axes, name, np.arange(len(percentages)) + 1, percentages)
        axes.xaxis.set_major_locator(MaxNLocator(MAX_TICK_COUNT, integer=True))
        lowest_percentage, _ = axes.get_ylim()
        axes.set_ylim(top=100 + CMC_TOP_MARGIN * (100 - lowest_percentage))
        axes.set(xlabel="Rank", ylabel="Identification rate (%)")

    def _draw_open_set(self, axes: Axes) -> None:
        min_fpir = 0.1
        for name, system in self._systems.items():
            curve = system["open_set"]["curve"]
            self._draw_curve(axes, name, np.array(curve["fpir"]), 100 * np.array(curve["fnir"]))
            min_fpir = min(min_fpir, curve["fpir"][0])
        _set_log_rate_axis(axes, min_fpir)
        axes.set(xlabel="FPIR (%)", ylabel="FNIR (%)")

    def _draw_distribution(self, system_name: str, axes: Axes) -> None:
        data = self.plot_data[system_name]
        system = self._systems[system_name]
        # Distances were negated for the ROC, and are shown in their own units.
        edges = -data.edges if system.get("direction") == "distance" else data.edges
        for trial_class, counts in data.counts.items():
            percentages = 100 * counts / max(counts.sum(), 1)
            color, label = CLASS_COLORS[trial_class], self._get_class_label(trial_class)
            axes.stairs(percentages, edges, fill=True, alpha=0.75, color=color, label=label)
        threshold = system.get("deployed", system)["threshold"]
        if threshold is not None:
            axes.axvline(threshold, color="#222", linewidth=0.9, label="Threshold")
        axes.xaxis.set_major_locator(MaxNLocator(MAX_TICK_COUNT - 1))
        axes.set(xlabel=self.score_label, ylabel="Relative frequency (%)")


def _draw_fmr_matrix(matrix: Json, axes: Axes) -> None:
    """The FMR for each pair of groups, on a log colour scale. A cell with no trial is blank."""
    trial_counts = np.array(matrix["trials"], float)
    rates = np.array(matrix["false_matches"], float) / np.where(trial_counts, trial_counts, np.nan)
    zero_rate = 0.5 / trial_counts.max()
    top_rate = 10 ** np.ceil(np.log10(max(np.nanmax(rates), 2 * zero_rate)))
    color_scale = LogNorm(100 * zero_rate, 100 * top_rate)
    mesh = axes.pcolormesh(100 * np.maximum(rates, zero_rate), norm=color_scale, cmap="YlOrRd")
    colorbar = axes.figure.colorbar(mesh, label="FMR (%)", format=lambda value, _: f"{value:g}")
    colorbar.minorticks_off()

    labels = [
        format_category(printable(name)[:MAX_GROUP_LABEL_LENGTH]) for name in matrix["groups"]
    ]
    font_size = min(8, 110 / len(labels))
    cell_centers = np.arange(len(labels)) + 0.5
    axes.set_xticks(cell_centers, labels, rotation=90, fontsize=font_size)
    axes.set_yticks(cell_centers, labels, fontsize=font_size)
    axes.set(xlabel="Probe", ylabel="Reference", ylim=(len(labels), 0))
    axes.grid(False)
    if len(labels) <= MAX_ANNOTATED_GROUP_COUNT:
        _annotate_cells(axes, 100 * rates, color_scale)


def _annotate_cells(axes: Axes, percentages: Array, color_scale: LogNorm) -> None:
    style: Any = {"ha": "center", "va": "center", "fontsize": min(8, 36 / len(percentages))}
    for row, column in np.argwhere(~np.isnan(percentages)):
        percentage = percentages[row, column]
        is_dark_cell = percentage > 0 and color_scale(percentage) > 0.7
        rounded = float(f"{percentage:.2g}")  # "2g" alone would write 100 as 1e+02
        color = "white" if is_dark_cell else "black"
        axes.text(column + 0.5, row + 0.5, f"{rounded:g}", color=color, **style)


def _select_det_ticks(low: float, high: float) -> list[float]:
    """The `DET_TICK_RATES` whose labels fit on a probit axis from `low` to `high`."""
    min_spacing = (high - low) / (MAX_TICK_COUNT + 0.5)
    tick_rates: list[float] = []
    for rate in DET_TICK_RATES:
        position = probit(rate)
        is_in_range = position >= low - 1e-9
        if is_in_range and all(abs(position - probit(tick)) > min_spacing for tick in tick_rates):
            tick_rates.append(rate)
    return tick_rates


def _set_log_rate_axis(axes: Axes, min_rate: float) -> None:
    """Make the x axis logarithmic from `min_rate` to 1, with ticks at powers of ten."""
    power_count = int(np.floor(-np.log10(min_rate) + 1e-9)) + 1
    step = 1 if power_count <= MAX_TICK_COUNT else 2
    tick_rates = 10.0 ** -np.arange(0, power_count, step)
    axes.set_xscale("log")
    axes.set_xticks(tick_rates, [_format_tick(rate) for rate in tick_rates])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlim(min_rate, 1)


def _format_tick(rate: float) -> str:
    return format_short_percent(rate).removesuffix("%")
