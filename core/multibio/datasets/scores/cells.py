"""Parsing the cells of a score file as numbers and as attack types."""

import sys
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from multibio.datasets.delimited import DECIMAL_PATTERN, normalize_names
from multibio.datasets.labels import ATTACK_WORDS, DETECTION_ROW_COUNT, LIVE_WORDS
from multibio.datasets.tables import raise_on_invalid_cell

BLANK_CELLS = ("", "-")
MISSING_WORDS = ("", "-", "na", "n/a", "#n/a", "null", "none", "#num!", "#div/0!", "failed", "fta")
BONA_FIDE_WORDS = (
    *MISSING_WORDS,
    *("nan", "0", "0.0", "false", "no", "licit"),
    *("genuine", "target", "nontarget", "impostor", "imposter"),
    *("zero-effort", "zero_effort", "zero effort"),
    *LIVE_WORDS,
)
"""The values in a column of attack types that mean no attack."""
MIN_NUMBER_SHARE = 0.1
"""A column with this share of numbers is numeric, and any other text in it is an error."""
GROUPED_NUMBER_PATTERN = r"^[-+−]?\d{1,3}(([\s']\d{3})+([.,]\d+)?|(,\d{3})+\.\d+|(\.\d{3})+,\d+)$"


def parse_scores(path: Path, table: pl.DataFrame, name: str) -> pl.Series:
    """Parse the column `name` as floats, with NaN for a missing or infinite score."""
    cells = table[name]
    values = cells.cast(pl.Float64, strict=False)
    if cells.dtype == pl.String and values.has_nulls():
        values = parse_formatted_numbers(cells)
        is_invalid = values.is_null() & ~cells.str.to_lowercase().is_in(MISSING_WORDS)
        raise_on_invalid_cell(path, table, is_invalid, name, "must be a number or empty")
        _raise_on_ambiguous_number(path, table, name)
    is_finite = values.abs() < sys.float_info.max
    return pl.select(pl.when(is_finite).then(values).otherwise(float("nan"))).to_series()


def _raise_on_ambiguous_number(path: Path, table: pl.DataFrame, name: str) -> None:
    """Refuse 1,234 or 1.234, unless the column shows that its mark is the decimal mark."""
    cells = table[name]
    for mark, other_mark in [(",", "."), (".", ",")]:
        is_ambiguous = cells.str.contains(rf"^[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$")
        is_decimal = cells.str.contains(rf"[{mark}]\d*$") & ~is_ambiguous
        uses_other_mark = cells.str.contains(rf"[{other_mark}]\d*$").any()
        if uses_other_mark or (mark == "," and not is_decimal.any()):
            requirement = f"its '{mark}' may mark decimals or thousands; save it with no separators"
            raise_on_invalid_cell(path, table, is_ambiguous, name, requirement)


def parse_formatted_numbers(cells: pl.Series) -> pl.Series:
    """Parse numbers as spreadsheets and Python print them: 1,234.5, 47%, [0.47] or tensor(0.47)."""
    if cells.str.contains_any(["(", "["]).any():
        cells = cells.str.replace(r"^(?:tensor|array|np\.\w+)\(([^,]*)(,.*=.*)?\)$", "${1}")
        cells = cells.str.strip_chars("[] ")
    divisor = pl.when(cells.str.ends_with("%")).then(100).otherwise(1)
    cells = cells.str.strip_chars_end("% ")
    is_grouped = cells.str.contains(GROUPED_NUMBER_PATTERN)
    if is_grouped.any():
        ungrouped = cells.str.replace(r"[.,](\d+)$", "#${1}").str.replace_all(r"[\s'.,]", "")
        cells = ungrouped.str.replace("#", ".").zip_with(is_grouped, cells)
    values = cells.str.replace_many({",": ".", "−": "-"}).cast(pl.Float64, strict=False)
    return pl.select(values / divisor).to_series()


def is_numeric(cells: pl.Series) -> bool:
    """Whether a column holds numbers, judged by its leading cells. An empty column does."""
    if cells.dtype != pl.String:
        return cells.dtype.is_numeric() or cells.dtype == pl.Null
    cells = cells.head(DETECTION_ROW_COUNT)
    filled_cells = cells.filter(~cells.str.to_lowercase().is_in(MISSING_WORDS))
    return parse_formatted_numbers(filled_cells).count() >= MIN_NUMBER_SHARE * len(filled_cells)


def has_decimals(cells: pl.Series) -> bool:
    """Whether a leading cell is a number with a fractional part, as no id is."""
    pattern = f"^{DECIMAL_PATTERN}$"
    return cells.head(DETECTION_ROW_COUNT).str.replace(",", ".").str.contains(pattern).any()


def parse_categories(cells: pl.Series) -> pl.Series:
    """Convert ids, subjects or groups to a categorical column, with "" for an empty cell."""
    text = cells.cast(pl.String).fill_null("")
    names = text.cast(pl.Categorical)
    distinct_names = names.unique().cast(pl.String)
    if (distinct_names != normalize_names(distinct_names)).any():
        return normalize_names(text).cast(pl.Categorical)
    return names


def parse_attack_types(
    type_column: pl.Series | None, label_columns: Iterable[pl.Series]
) -> pl.Series | None:
    """Return each trial's attack type, or "" if it is bona fide. None if no trial is an attack.

    A trial that only one of `label_columns` calls an attack has the type "spoof".
    """
    candidates = []
    if type_column is not None:
        types = type_column.cast(pl.String)
        candidates.append(pl.when(~types.str.to_lowercase().is_in(BONA_FIDE_WORDS)).then(types))
    for column in label_columns:
        if column.dtype not in (pl.String, pl.Categorical):
            continue
        words = column.unique().cast(pl.String)
        attack_words = words.filter(words.str.contains(f"(?i)^({'|'.join(ATTACK_WORDS)})(/|$)"))
        if len(attack_words):
            is_attack = column.cast(pl.String).is_in(attack_words.to_list())
            candidates.append(pl.when(is_attack).then(pl.lit("spoof")))
    attack_types = pl.select(pl.coalesce(*candidates, pl.lit(""))).to_series()
    return parse_categories(attack_types) if (attack_types != "").any() else None
