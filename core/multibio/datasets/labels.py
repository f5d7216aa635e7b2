"""The words that tables use for a trial's class."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

from multibio.datasets.tables import raise_on_invalid_cell

GENUINE_WORDS = ("1", "+1", "true", "yes", "genuine", "gen", "target", "tgt", "mated", "match")
IMPOSTOR_WORDS = (
    *("0", "-1", "false", "no", "impostor", "imposter", "imp"),
    *("nontarget", "non-target", "nonmated", "non-mated", "nonmatch", "non-match"),
)
ATTACK_WORDS = ("spoof", "spoofed", "attack", "fake")
LIVE_WORDS = ("bonafide", "bona fide", "bona-fide", "bona_fide", "live", "real")
BONA_FIDE_LABELS = dict.fromkeys(GENUINE_WORDS, True) | dict.fromkeys(IMPOSTOR_WORDS, False)
LABELS = BONA_FIDE_LABELS | dict.fromkeys(LIVE_WORDS, True) | dict.fromkeys(ATTACK_WORDS, False)
"""Whether each word, in lower case, denotes a genuine trial."""
CLASS_WORDS = {
    word: is_genuine
    for word, is_genuine in BONA_FIDE_LABELS.items()
    if word[0].isalpha() and word not in ("yes", "no")
}
"""The labels that can name a file or a column with the scores of one class."""

DETECTION_ROW_COUNT = 2000
"""The number of leading rows from which a column's type is detected."""
MIN_LABEL_SHARE = 0.9


def is_label_column(text: pl.Series) -> bool:
    """Whether most leading cells are labels. If they are written as floats, all must be."""
    cells = text.head(DETECTION_ROW_COUNT)
    label_count = cells.str.to_lowercase().is_in(list(LABELS)).sum()
    if label_count > MIN_LABEL_SHARE * len(cells):
        return True
    return _normalize_words(cells).is_in(list(LABELS)).all()


def parse_labels(path: Path, table: pl.DataFrame, name: str) -> pl.Series:
    """Return whether each trial is genuine, according to the column `name`."""
    requirement = "must be 1 or 0, genuine, impostor or spoof, or the like"
    return parse_words(path, table, name, LABELS, requirement).cast(pl.Boolean)


def parse_words(
    path: Path, table: pl.DataFrame, name: str, codes: Mapping[str, int], requirement: str
) -> pl.Series:
    """Replace each word of the column `name` by its code. Any other word is an error."""
    words = table[name].unique().drop_nulls()
    word_codes = pl.Series([codes.get(word) for word in _normalize_words(words)], dtype=pl.Int8)
    values = table[name].replace_strict(words, word_codes, default=None, return_dtype=pl.Int8)
    raise_on_invalid_cell(path, table, values.is_null(), name, requirement)
    return values


def _normalize_words(text: pl.Series) -> pl.Series:
    """Convert to lower case, and floats such as 1.000e+00 to integers."""
    words = text.cast(pl.String).str.to_lowercase()
    return words.str.replace(r"^(-?[01])([.,]0*)?(e\+0+)?$", "${1}")
