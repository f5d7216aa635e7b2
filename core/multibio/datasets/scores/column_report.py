"""The columns of score files that a run uses and those that it leaves out, each with its reason."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from multibio.contracts.sample import Json


class ColumnUse(NamedTuple):
    is_used: bool
    reason: str


@dataclass
class ColumnReport:
    entries: dict[tuple[str, str], ColumnUse] = field(default_factory=dict)
    """By file name and column name. A later entry replaces an earlier one."""

    def mark_used(self, file: Path | str, name: str, reason: str) -> None:
        self.entries[str(file), name] = ColumnUse(True, reason)

    def mark_left_out(self, file: Path | str, name: str, reason: str) -> None:
        self.entries[str(file), name] = ColumnUse(False, reason)

    def mark_sources_left_out(self, names: Iterable[str], reason: str) -> None:
        """Replace the entries of sources that were marked as used."""
        source_names = set(names)
        for file, name in self.entries:
            if name in source_names:
                self.mark_left_out(file, name, reason)

    def to_json(self) -> Json:
        """The value of `columns` in metrics.json."""
        columns: Json = {"used": [], "left_out": []}
        for (file, name), (is_used, reason) in self.entries.items():
            entry = {"name": name, "file": file, "reason": reason}
            columns["used" if is_used else "left_out"].append(entry)
        return columns
