"""The files for a paper: each plot as a figure, and each table in LaTeX and in Markdown."""

import re
from collections.abc import Iterable
from unicodedata import normalize

from multibio.contracts.sample import Json
from multibio.io.text import Table, printable
from multibio.report import tables
from multibio.report.figures import render_journal_figures
from multibio.report.plots import Plots
from multibio.report.sections import build_sections

MAX_STEM_LENGTH = 80
LATEX_ESCAPES = str.maketrans(
    {character: rf"\{character}" for character in "#$%&_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "–": "--",
        # At the start of a row, these would be parsed as options of the preceding line break.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
    }
)
MARKDOWN_SPECIAL_CHARACTER = re.compile(r"[\\`*_\[\]<>|&~$]")


def render_paper_files(plots: Plots, figure_format: str) -> dict[str, bytes]:
    """The content of each file, by file name."""
    files = {}
    figures = render_journal_figures(plots, figure_format)
    for stem, title in _assign_file_stems(figures).items():
        files[f"{stem}.{figure_format}"] = figures[title]
    tables_by_title = _collect_tables(plots.metrics)
    for stem, title in _assign_file_stems(tables_by_title).items():
        files[f"{stem}.tex"] = format_latex_table(tables_by_title[title]).encode()
        files[f"{stem}.md"] = format_markdown_table(tables_by_title[title]).encode()
    return files


def format_latex_table(table: Table) -> str:
    """A `tabular` environment, which needs the package booktabs."""
    header_line, *body_lines = (
        " & ".join(_flatten_cell(cell).translate(LATEX_ESCAPES) for cell in row) + r" \\"
        for row in table
    )
    alignments = "l" + "r" * (len(table[0]) - 1)
    lines = [
        rf"\begin{{tabular}}{{{alignments}}}",
        r"\toprule",
        header_line,
        r"\midrule",
        *body_lines,
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def format_markdown_table(table: Table) -> str:
    header, *body = (
        [MARKDOWN_SPECIAL_CHARACTER.sub(r"\\\g<0>", _flatten_cell(cell)) for cell in row]
        for row in table
    )
    alignments = ["---"] + ["---:"] * (len(header) - 1)
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, alignments, *body])


def _collect_tables(metrics: Json) -> dict[str, Table]:
    """The tables that have rows, by title. The titles determine the file names."""
    tables_by_title = {
        "Deployed": tables.build_deployed_table(metrics),
        "Results": tables.build_results_table(metrics),
        "Thresholds": tables.build_threshold_table(metrics),
        "HTER": tables.build_hter_table(metrics),
        "Differences": tables.build_comparison_table(metrics["comparisons"]),
        "Repeats": tables.build_repeat_table(metrics),
        "Branches": tables.build_branch_table(metrics),
        "Costs": tables.build_cost_table(metrics),
    }
    for column, table in tables.build_covariate_tables(metrics).items():
        tables_by_title[f"EER by {column}"] = table
    for section in build_sections(metrics):
        tables_by_title[section.title] = section.table
    return {title: table for title, table in tables_by_title.items() if table}


def _flatten_cell(cell: str) -> str:
    return printable(cell).replace("\n", " ")


def _assign_file_stems(titles: Iterable[str]) -> dict[str, str]:
    """Map a distinct ASCII stem to each title. The stem is from the text before any comma."""
    titles_by_stem: dict[str, str] = {}
    for title in titles:
        text = normalize("NFKD", title.partition(",")[0]).lower()
        stem = "-".join(re.findall("[a-z0-9]+", text))[:MAX_STEM_LENGTH]
        while stem in titles_by_stem:
            stem += f"-{len(titles_by_stem)}"
        titles_by_stem[stem] = title
    return titles_by_stem
