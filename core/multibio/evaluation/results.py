"""The result of an evaluation."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import polars as pl

from multibio.contracts.arguments import FilePath, validate_arguments
from multibio.contracts.sample import Json
from multibio.datasets.tables import write_tables
from multibio.evaluation.result_files import FileWriter, list_replaceable_files, write_results
from multibio.graphs.graph import Graph
from multibio.io.files import write_file
from multibio.io.text import Block, Displayable, format_percent
from multibio.metrics.rates import PlotData
from multibio.report.scatter_data import Scatter
from multibio.report.terminal import build_summary

if TYPE_CHECKING:
    from multibio.report.plots import Plots


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Displayable):
    """The result of `evaluate`, `fuse`, `measure` or `apply_fusion`. Print it for a summary.

    Attributes:
        metrics: The content of [metrics.json](../evaluation.md).
        tables: A function that yields `scores` in blocks, for results that do not fit in memory.

    Example:
        print(result)
        result.save("out", report=True)
    """

    metrics: Json
    tables: Callable[[], Iterator[pl.DataFrame]] | None = None
    plot_data: Mapping[str, PlotData] | None = None
    graphs: Sequence[Graph] = ()
    scatter: Callable[[], Scatter] | None = None

    @cached_property
    def scores(self) -> pl.DataFrame:
        """One row per test trial, and one column of log-likelihood ratios per graph or rule."""
        return pl.concat(self.tables()) if self.tables else pl.DataFrame()

    def summary(self) -> list[Block]:
        return build_summary(self.metrics)

    def report(self) -> str:
        """Return the report, with its tables and plots, as one HTML page."""
        from multibio.report.page import render_report  # it loads Matplotlib

        return render_report(self._plots, self.graphs) if self.plot_data else super().report()

    @cached_property
    def _plots(self) -> Plots:
        from multibio.report.plots import Plots

        has_raw_scores = not self.tables or self.metrics["protocol"].get("untrained")
        score_label = "Score" if has_raw_scores else "Log-likelihood ratio"
        scatter = self.scatter() if self.scatter else None
        return Plots(self.metrics, self.plot_data or {}, scatter, score_label)

    def __repr__(self) -> str:
        descriptions = []
        for name, system in self.metrics["systems"].items():
            eer = system["eer"]
            descriptions.append(name if eer is None else f"{name} EER {format_percent(eer)}")
        return f"<Evaluation on {self.metrics['protocol']['data']}: {', '.join(descriptions)}>"

    @staticmethod
    @validate_arguments
    def check_folder(folder: FilePath, keep: Iterable[FilePath] = ()) -> None:
        """Raise the error that `save` would raise for a directory, before the work is done.

        Args:
            folder: The output directory.
            keep: Files that the results must not replace.
        """
        list_replaceable_files(Path(folder), keep)

    @validate_arguments
    def save(
        self,
        folder: FilePath,
        format: Literal["csv", "parquet"] = "csv",
        report: bool | None = None,
        figures: Literal["pdf", "svg", "png"] | None = None,
    ) -> list[Path]:
        """Write metrics.json and the scores, replacing those of an earlier run.

        Args:
            folder: The output directory.
            format: The format of the scores.
            report: Whether to write report.html too.
            figures: The format in which to write each plot to `figures/`, beside each table in
                LaTeX and Markdown.

        Returns:
            The files that were written.
        """
        writers: dict[str, FileWriter] = {}
        if self.tables:
            writers[f"scores.{format}"] = partial(write_tables, iter_tables=self.tables)
        if report:
            writers["report.html"] = partial(write_file, content=self.report().encode())
        if figures and self.plot_data:
            from multibio.report.paper import render_paper_files

            for name, content in render_paper_files(self._plots, figures).items():
                writers[f"figures/{name}"] = partial(write_file, content=content)
        return write_results(Path(folder), self.metrics, writers)
