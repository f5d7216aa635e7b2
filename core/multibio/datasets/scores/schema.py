"""The canonical columns of a trial frame, and the headers that denote them.

A trial frame has some of the `FIELDS`, any covariates, and a float column for each source.
"""

import re
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import product
from pathlib import Path
from typing import NamedTuple

import polars as pl

from multibio.contracts.errors import InputError
from multibio.datasets.delimited import LINE_COLUMN, normalize_column_name
from multibio.datasets.labels import is_label_column, parse_labels, parse_words
from multibio.datasets.scores.cells import (
    is_numeric,
    parse_attack_types,
    parse_categories,
    parse_scores,
)
from multibio.datasets.scores.class_columns import find_class_headers
from multibio.datasets.scores.column_report import ColumnReport
from multibio.datasets.scores.inputs import SIDE_PREFIXES, ScoreOptions
from multibio.datasets.tables import raise_on_invalid_cell, require_column


class Field(NamedTuple):
    description: str
    """For the column report."""
    headers: str
    """The normalised headers that denote it, by precedence, separated by spaces."""


class SplitCode(IntEnum):
    TRAINING = 0
    DEV = 1
    TEST = 2


FIELDS = {
    "reference": Field(
        "reference id",
        "reference reference_id bio_ref_template_id bio_ref_key enrol enroll gallery",
    ),
    "probe": Field("probe id", "probe probe_id probe_template_id probe_key"),
    "reference_subject": Field(
        "reference subject", "reference_subject bio_ref_subject_id bio_ref_reference_id claimed_id"
    ),
    "probe_subject": Field(
        "probe subject", "probe_subject probe_subject_id probe_reference_id real_id subject"
    ),
    "genuine": Field("label", "genuine label"),
    "attack": Field("attack type", "attack_type probe_attack_type attack"),
    "split": Field("split", "split"),
    "trial": Field("trial id", "trial trial_id id"),
    "repeat": Field("repeat number", "repeat"),
}
FIELD_HEADERS = {header for _, headers in FIELDS.values() for header in headers.split()}
ID_COLUMNS = ("reference", "probe")
SUBJECT_COLUMNS = ("reference_subject", "probe_subject")
UNNAMED_SOURCE = "score"
"""The column of a file that does not name its only source."""
COVARIATE_PREFIX = "\x1f"
"""Starts the name of a column for `--by`, so that it cannot collide with a source."""
SPLIT_CODES = {
    "train": SplitCode.TRAINING,
    "training": SplitCode.TRAINING,
    "dev": SplitCode.DEV,
    "test": SplitCode.TEST,
    "eval": SplitCode.TEST,
}

METADATA_PATTERN = re.compile(
    r"(bio_ref|probe|reference)_.*|(.*_)?id_?\d*|fold|index|unnamed:_0|#"
    r"|(time|timestamp|duration|elapsed|latency)(_\(?(s|ms|us|ns|sec|seconds)\)?)?"
)
QUALITY_PATTERN = re.compile(r"(.*[^a-z])?(quality|qual|nfiq)(?!.weighted)([^a-z].*)?")


def list_sources(frame: pl.DataFrame) -> list[str]:
    """Return the columns of a trial frame that hold scores or qualities."""
    return [name for name in frame.columns if not is_descriptive(name)]


def is_descriptive(column: str) -> bool:
    """Whether a column of a trial frame is a field or a covariate."""
    return column in FIELDS or column.startswith(COVARIATE_PREFIX)


@dataclass
class ColumnMapping:
    """For each column of a trial frame, the header of the file's column that supplies it."""

    fields: dict[str, str] = field(default_factory=dict)
    covariates: dict[str, str] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    class_headers: dict[bool, str] = field(default_factory=dict)
    """If the file has a column of scores for each class, their headers. Both are in `sources`."""

    @classmethod
    def detect(
        cls, path: Path, table: pl.DataFrame, options: ScoreOptions, report: ColumnReport
    ) -> ColumnMapping:
        """Assign the columns of `table`, and enter all but the sources in `report`."""
        headers = {normalize_column_name(name): name for name in table.drop(LINE_COLUMN).columns}
        if not options.is_trial_list and (class_headers := _detect_class_columns(table, headers)):
            return cls._from_class_headers(path, list(headers.values()), class_headers, report)
        numeric_headers = options.numeric_headers | {UNNAMED_SOURCE}
        mapping = cls()
        unnamed_headers = {key: name for key, name in headers.items() if key not in numeric_headers}
        mapping._detect_fields(path, table, unnamed_headers, report)
        for covariate, (prefix, side) in product(options.by, SIDE_PREFIXES.items()):
            key = normalize_column_name(covariate)
            if header := headers.get(prefix + key):
                mapping.covariates[COVARIATE_PREFIX + side + key] = header
                report.mark_used(path, header, "groups of --by")
        if options.is_trial_list:
            mapping._restrict_to_trial_list(path, list(headers))
        else:
            mapping._detect_sources(path, table, headers, numeric_headers, report)
        return mapping

    @classmethod
    def _from_class_headers(
        cls, path: Path, headers: list[str], class_headers: dict[bool, str], report: ColumnReport
    ) -> ColumnMapping:
        for header in headers:
            report.mark_left_out(path, header, "not a column of one class's scores")
        for is_genuine, header in class_headers.items():
            report.mark_used(path, header, f"{'genuine' if is_genuine else 'impostor'} scores")
        sources = {header: header for header in class_headers.values()}
        return cls(sources=sources, class_headers=class_headers)

    def _detect_sources(
        self,
        path: Path,
        table: pl.DataFrame,
        headers: dict[str, str],
        numeric_headers: set[str],
        report: ColumnReport,
    ) -> None:
        for key, header in headers.items():
            if key in numeric_headers:
                self.sources[key if key == UNNAMED_SOURCE else header] = header
            elif key in FIELD_HEADERS or header in self.covariates.values():
                continue
            elif reason := _find_exclusion_reason(table[header]):
                report.mark_left_out(path, header, reason)
            else:
                self.sources[header] = header

    def _restrict_to_trial_list(self, path: Path, header_keys: list[str]) -> None:
        self.fields = {k: v for k, v in self.fields.items() if k in (*ID_COLUMNS, "genuine")}
        for name in ID_COLUMNS:
            if name not in self.fields:
                require_column(path, name, header_keys)
                raise InputError(f"{path}: no trial has a {name}")

    def _detect_fields(
        self, path: Path, table: pl.DataFrame, headers: dict[str, str], report: ColumnReport
    ) -> None:
        for name, (description, aliases) in FIELDS.items():
            candidates = [headers[alias] for alias in aliases.split() if alias in headers]
            if not candidates:
                continue
            header, *other_headers = candidates
            is_id = name not in ("genuine", "attack", "split")
            if is_id and not (table[header].cast(pl.String) != "").any():
                report.mark_left_out(path, header, "empty")
            else:
                self.fields[name] = header
                report.mark_used(path, header, description)
            for other_header in other_headers:
                report.mark_left_out(path, other_header, f"'{header}' is the {description}")

    def convert(self, path: Path, table: pl.DataFrame) -> pl.DataFrame:
        """Convert rows of the file to a trial frame. It has `attack` only if they hold attacks."""
        columns = {}
        for name, header in self.fields.items():
            if name == "genuine":
                columns[name] = parse_labels(path, table, header)
            elif name == "split":
                requirement = "must be train, dev or test"
                columns[name] = parse_words(path, table, header, SPLIT_CODES, requirement)
            elif name != "attack":
                columns[name] = parse_categories(table[header])
                raise_on_invalid_cell(path, table, columns[name] == "", header, "must not be empty")
        cells = {name: table[header] for name, header in self.fields.items()}
        label_columns = [cells[name] for name in ("genuine", "probe_subject") if name in cells]
        attack_types = parse_attack_types(cells.get("attack"), label_columns)
        if attack_types is not None:
            columns["attack"] = attack_types
        for name, header in self.covariates.items():
            columns[name] = parse_categories(table[header])
        for name, header in self.sources.items():
            columns[name] = parse_scores(path, table, header)
        return pl.DataFrame(columns)


def _detect_class_columns(table: pl.DataFrame, headers: dict[str, str]) -> dict[bool, str]:
    """Beside other labels or ids, or with only ones and zeros, such columns are not scores."""
    class_headers = find_class_headers(headers.values())
    other_keys = {key for key, header in headers.items() if header not in class_headers.values()}
    if (other_keys & FIELD_HEADERS).difference(FIELDS["trial"].headers.split()):
        return {}
    are_labels = all(is_label_column(table[h].cast(pl.String)) for h in class_headers.values())
    return {} if are_labels else class_headers


def _find_exclusion_reason(column: pl.Series) -> str | None:
    """Return why a column that no option names is not a source, or None if it is one."""
    key = normalize_column_name(column.name)
    if not is_numeric(column):
        return "not numeric"
    if "score" not in key and METADATA_PATTERN.fullmatch(key):
        return "named like metadata; --column selects it"
    snake_case_name = re.sub("(?<=[a-z])(?=[A-Z])", "_", column.name)
    if QUALITY_PATTERN.fullmatch(normalize_column_name(snake_case_name)):
        return "named like a quality; --quality or --column selects it"
    return None
