"""LFW's pairs.txt, whose first line has the number of folds, if any, and of pairs per class."""

import re
from pathlib import Path

import polars as pl

from multibio.contracts.errors import InputError
from multibio.datasets.delimited import LINE_COLUMN, read_leading_lines, wrap_text_errors

LFW_LAYOUT = "reference probe genuine fold"
LEADING_LINES_PATTERN = re.compile(r"\s*\d+([ \t]+\d+)?\s*\n\s*\S+([ \t]+\d+){2}\s*\n")


def is_lfw_list(path: Path) -> bool:
    return bool(LEADING_LINES_PATTERN.match("".join(read_leading_lines(path))))


def read_lfw_list(path: Path) -> pl.DataFrame:
    """Return a table of text with the headers of `LFW_LAYOUT`. Ids are like `Ann_Lee_0001`."""
    with wrap_text_errors(path):
        lines = path.read_text("utf-8-sig").splitlines()
    records = [(number, line.split()) for number, line in enumerate(lines, 1) if line.strip()]
    (_, header), *pair_records = records
    fold_count = int(header[0]) if len(header) == 2 else 1
    fold_size = 2 * int(header[-1])
    if len(pair_records) != fold_count * fold_size:
        raise InputError(
            f"{path}: it should list {fold_count * fold_size:,} pairs, "
            f"and has {len(pair_records):,}"
        )
    rows = []
    for index, (line, fields) in enumerate(pair_records):
        is_genuine = len(fields) == 3
        if is_genuine:
            fields.insert(2, fields[0])
        if len(fields) != 4 or not (fields[1].isdecimal() and fields[3].isdecimal()):
            raise InputError(f"{path}:{line}: it must be NAME N M, or NAME N OTHER M")
        reference = f"{fields[0]}_{int(fields[1]):04}"
        probe = f"{fields[2]}_{int(fields[3]):04}"
        rows.append((line, reference, probe, str(is_genuine), f"{index // fold_size:09}"))
    return pl.DataFrame(rows, [LINE_COLUMN, *LFW_LAYOUT.split()], orient="row")
