"""Formatting of rates, paragraphs and tables, as plain text and as HTML."""

from collections.abc import Iterable, Sequence
from html import escape

type Table = list[list[str]]
type Block = str | Table
"""A paragraph, or a table whose first row is its header."""

MISSING_VALUE = "–"


def format_percent(rate: float | None) -> str:
    """Format `rate` with two decimals, such as "1.25%"."""
    return MISSING_VALUE if rate is None else f"{rate:.2%}"


def format_short_percent(rate: float) -> str:
    """Format `rate` with at most three significant digits, such as "0.001%"."""
    return f"{100 * rate:.3g}%"


def printable(text: str) -> str:
    """Escape the control characters of `text`, except newlines, so that it is safe to print."""
    return "".join(
        character if character.isprintable() or character == "\n" else ascii(character)[1:-1]
        for character in text
    )


def format_table(rows: Sequence[Sequence[str]], indent: str = "") -> str:
    """Format `rows` as aligned columns that are safe to print. Numeric columns align right."""
    escaped_rows = [[printable(cell).replace("\n", "\\n") for cell in row] for row in rows]
    padded_columns = []
    for index, cells in enumerate(zip(*escaped_rows, strict=True)):
        width = max(map(len, cells))
        justify = str.rjust if index > 0 and _is_numeric_column(cells) else str.ljust
        padded_columns.append([justify(cell, width) for cell in cells])
    lines = (indent + "  ".join(row) for row in zip(*padded_columns, strict=True))
    return "\n".join(line.rstrip() for line in lines)


def _is_numeric_column(cells: Sequence[str]) -> bool:
    """Whether every cell below the header is empty or begins like a number."""
    body = cells[1:]
    return len(body) > 0 and all(cell[:1] in f"0123456789-{MISSING_VALUE}" for cell in body)


class Displayable:
    """A result that `print` and notebooks display as its `summary`."""

    def summary(self) -> Iterable[Block]:
        """The paragraphs and tables that the command line prints. Empty ones are skipped."""
        raise NotImplementedError

    def report(self) -> str:
        """The result as HTML."""
        return self._repr_html_()

    def __str__(self) -> str:
        text = "\n".join(_format_text_block(block) for block in self.summary() if block)
        return text.replace("\n\n\n", "\n\n").strip("\n")

    def _repr_html_(self) -> str:
        return "".join(_format_html_block(block) for block in self.summary() if block)


def _format_text_block(block: Block) -> str:
    return printable(block) if isinstance(block, str) else f"\n{format_table(block)}\n"


def _format_html_block(block: Block) -> str:
    if isinstance(block, str):
        return f"<p>{escape(block)}</p>"
    html_rows = []
    for index, row in enumerate(block):
        tag = "th" if index == 0 else "td"
        html_cells = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
        html_rows.append(f"<tr>{html_cells}</tr>")
    return f"<table>{''.join(html_rows)}</table>"
