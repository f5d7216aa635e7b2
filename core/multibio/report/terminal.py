"""The summary of an evaluation that the command line prints."""

from multibio.contracts.errors import Reason
from multibio.contracts.sample import Json
from multibio.io.text import Block
from multibio.report import paragraphs, tables
from multibio.report.sections import build_sections

MAX_COMPARISON_ROWS = 6
"""With more pairs of systems than this, the terminal has only those with the best one."""
MAX_FAILURE_ROWS = 5


def build_summary(metrics: Json) -> list[Block]:
    if "model" in metrics["protocol"]:  # a result of `apply_fusion`
        return [
            tables.build_decision_table(metrics),
            *paragraphs.describe_columns(metrics),
            *metrics["notes"],
            *paragraphs.describe_doubts(metrics),
        ]
    blocks: list[Block] = [
        paragraphs.describe_protocol(metrics),
        *_summarize_results(metrics),
        tables.build_repeat_table(metrics),
        tables.build_branch_table(metrics),
        tables.build_cost_table(metrics),
        *tables.build_covariate_tables(metrics).values(),
    ]
    blocks += _summarize_comparisons(metrics)
    for section in build_sections(metrics):
        if section.in_terminal:
            blocks += [f"{section.title}. {section.caption}", section.table]
    blocks += paragraphs.describe_columns(metrics)
    blocks += paragraphs.describe_fitted_rules(metrics)
    blocks += paragraphs.list_notes(metrics)
    blocks += _summarize_failures(metrics)
    return blocks


def _summarize_comparisons(metrics: Json) -> list[Block]:
    comparisons = metrics["comparisons"]
    if len(comparisons) <= MAX_COMPARISON_ROWS:
        return [tables.build_comparison_table(comparisons)]
    best_name = min(metrics["systems"], key=lambda name: metrics["systems"][name]["eer"])
    with_best = [item for item in comparisons if best_name in (item["better"], item["worse"])]
    with_best.sort(key=lambda item: item["eer_difference"])
    return [
        f"The smallest differences from '{best_name}'. metrics.json and the report have all pairs.",
        tables.build_comparison_table(with_best[:MAX_COMPARISON_ROWS]),
    ]


def _summarize_results(metrics: Json) -> list[Block]:
    results = tables.build_results_table(metrics)
    if deployed := tables.build_deployed_table(metrics):
        caption = paragraphs.describe_deployed_table(metrics)
        return [caption, deployed, paragraphs.CURVE_CAPTION, results]
    if not tables.has_only_detectors(metrics):
        return [results]
    blocks: list[Block] = [paragraphs.DETECTOR_CAPTION, results]
    if "sources" in metrics:  # a saved rule decides at one of these thresholds
        caption = (
            f"At thresholds chosen in training; {tables.UNSUPPORTED_MARK} marks too few attacks:"
        )
        blocks += [caption, tables.build_threshold_table(metrics)]
    return blocks


def _summarize_failures(metrics: Json) -> list[Block]:
    """The first few failures other than missing inputs, with unreadable files first."""
    rows = [
        [reason, detail]
        for _, _, reason, detail in tables.list_failures(metrics)
        if reason != Reason.MISSING
    ]
    if not rows:
        return []
    rows.sort(key=lambda row: row[0] != Reason.UNREADABLE)
    heading = f"{len(rows)} failure(s), all listed in metrics.json:"
    return [heading, tables.create_table(["Reason", "Detail"], rows[:MAX_FAILURE_ROWS])]
