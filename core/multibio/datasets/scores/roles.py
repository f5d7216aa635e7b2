"""The roles of a table's numeric columns: matcher scores, qualities, or a countermeasure."""

from collections.abc import Sequence
from typing import NamedTuple

from multibio.contracts.errors import InputError, suggest_name
from multibio.datasets.delimited import normalize_column_name
from multibio.datasets.scores.inputs import SIDE_PREFIXES, ScoreOptions


class QualityColumns(NamedTuple):
    """One quality measure of a matcher. Both sides may have the same column."""

    matcher: str
    reference: str
    probe: str


class Roles(NamedTuple):
    matchers: list[str]
    qualities: list[QualityColumns]
    countermeasure: str | None
    """The detector beside `matchers`."""
    are_detectors: bool = False
    """If so, `matchers` are presentation attack detectors, and there is no real matcher."""

    @classmethod
    def assign(
        cls, columns: Sequence[str], options: ScoreOptions, location: str, are_detectors: bool
    ) -> Roles:
        """`location` names the files in an error. With `are_detectors`, no column is a matcher."""
        qualities = []
        for source, quality_names in options.qualities.items():
            matcher = find_column(columns, source, location)
            for name in quality_names:
                qualities.append(QualityColumns(matcher, *_find_sides(columns, name, location)))
        detectors = [find_column(columns, name, location) for name in options.countermeasures]
        selected = {find_column(columns, name, location) for name in options.columns}
        if not selected and not (are_detectors and detectors):
            selected = set(columns)
        selected -= {name for _, *sides in qualities for name in sides}
        are_detectors |= bool(detectors) and selected.issubset(detectors)
        if len(detectors) > 1 and not are_detectors:
            raise InputError(
                f"{location}: matchers take one countermeasure, and {len(detectors)} are named. To "
                f"measure or fuse the detectors by themselves, add --column {','.join(detectors)}"
            )
        countermeasure = detectors[0] if detectors and not are_detectors else None
        selected = selected.union(detectors) - {countermeasure}
        matchers = [name for name in columns if name in selected]
        if not matchers:
            raise InputError(f"{location}: no column is left to hold a matcher's scores")
        for matcher, _, _ in qualities:
            if matcher not in matchers:
                raise InputError(f"{location}: '{matcher}' has a quality, but is no source to fuse")
        return cls(matchers, qualities, countermeasure, are_detectors)

    @property
    def score_columns(self) -> list[str]:
        return [*self.matchers, self.countermeasure] if self.countermeasure else self.matchers

    @property
    def used_columns(self) -> set[str]:
        return {*self.score_columns, *(name for quality in self.qualities for name in quality)}

    def is_detector(self, name: str) -> bool:
        return name == self.countermeasure or (self.are_detectors and name in self.matchers)

    def describe_column(self, name: str) -> str:
        """Return the role of one of `used_columns`, for the column report."""
        if self.is_detector(name):
            return "countermeasure"
        if name in self.matchers:
            return "source"
        matchers = (matcher for matcher, *sides in self.qualities if name in sides)
        return f"quality of {', '.join(dict.fromkeys(matchers))}"


def find_column(columns: Sequence[str], name: str, location: str) -> str:
    """Return the column called `name`, ignoring case and spacing."""
    for column in columns:
        if normalize_column_name(column) == normalize_column_name(name):
            return column
    raise InputError(f"{location}: no source is named '{name}'; {suggest_name(name, columns)}")


def _find_sides(columns: Sequence[str], name: str, location: str) -> tuple[str, str]:
    """Return `reference_NAME` and `probe_NAME`. If only one exists, or only NAME, it is both."""
    columns_by_key = {normalize_column_name(column): column for column in columns}
    keys = [prefix + normalize_column_name(name) for prefix in SIDE_PREFIXES if prefix]
    sides = [columns_by_key[key] for key in keys if key in columns_by_key]
    if not sides:
        sides = [find_column(columns, name, location)]
    return sides[0], sides[-1]
