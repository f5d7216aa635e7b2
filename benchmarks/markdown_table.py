"""Markdown tables, printed row by row so that a long run shows its progress."""


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*column_names: str) -> None:
    print_row(*column_names)
    print("|---" * len(column_names) + "|")
