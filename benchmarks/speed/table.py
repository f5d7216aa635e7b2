"""The results as a table, for a terminal or in Markdown."""

from rich import box
from rich.console import Console
from rich.table import Table

from .jobs import SIDE_KEYS, Result

COLUMN_NAMES = ("Name", "Job", "Clock", "Ours", "Peer", "Theirs", "Ratio", "Target", "Peak MB")
SECONDS_PER_UNIT = {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}
REDIRECTED_OUTPUT_WIDTH = 240


def format_number(value: float) -> str:
    """Round to three significant digits, but keep every digit before the point."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def format_duration(seconds: float) -> str:
    unit = next((unit for unit, size in SECONDS_PER_UNIT.items() if seconds >= size), "ns")
    return f"{format_number(seconds / SECONDS_PER_UNIT[unit])} {unit}"


def format_our_time(result: Result) -> str:
    for status in ("skipped", "failed"):
        if status in result:
            return f"{status}: {result[status]}"
    return format_duration(result["ours"]["seconds"])


def format_target(result: Result) -> str:
    text = f"{result['target']:.3g}x" if result["target"] else ""
    if result["memory_target"]:
        text += f" in {result['memory_target']:.0%} of the memory"
    if "met" in result:
        text += ", met" if result["met"] else ", MISSED"
    return text


def format_cells(result: Result) -> list[str]:
    peaks = [result[key]["megabytes"] for key in SIDE_KEYS if key in result]
    return [
        result["name"],
        result["job"],
        result.get("clock", ""),
        format_our_time(result),
        result["peer"] or "",
        format_duration(result["theirs"]["seconds"]) if "theirs" in result else "",
        f"{format_number(result['ratio'])}x" if "ratio" in result else "",
        format_target(result),
        " / ".join(f"{megabytes:,.0f}" for megabytes in peaks if megabytes is not None),
    ]


def print_markdown(results: list[Result]) -> None:
    for cells in [COLUMN_NAMES, ["---"] * len(COLUMN_NAMES), *map(format_cells, results)]:
        print(f"| {' | '.join(cells)} |")


def print_table(results: list[Result]) -> None:
    table = Table(*COLUMN_NAMES, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for result in results:
        table.add_row(*(cell.replace("`", "") for cell in format_cells(result)))
    Console(width=None if Console().is_terminal else REDIRECTED_OUTPUT_WIDTH).print(table)
