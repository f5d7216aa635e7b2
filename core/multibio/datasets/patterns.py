"""Manifests from file-name patterns such as 'rgb/{subject}-{sample}.jpg'."""

import re
from collections.abc import Mapping
from pathlib import Path, PurePath

import polars as pl

from multibio.contracts.arguments import FilePath, validate_arguments
from multibio.contracts.errors import InputError
from multibio.datasets.manifest import Manifest, list_data_files

MAX_TOKEN_COUNT = 16
"""The limit on the fields and wildcards of one pattern."""

_TOKEN = re.compile(r"\{(?P<field>\w+)\}|(?P<directories>\*\*/)|\*")
_UNDELIMITED_SUBJECT = re.compile(r"(?<=[}*])\{subject\}|\{subject\}(?=[{*])")
"""`{subject}` directly beside another field or a wildcard."""
_RECURSIVE_COMPONENT = re.compile(r"(?<![^/\\])\*\*[/\\]")
"""`**` as a whole path component."""
_FIELD_OR_STAR_RUN = re.compile(r"(\{\w+\}|(?<!\*)\*(?!\*))+")
_SURROGATE = re.compile("[\\ud800-\\udfff]")
"""Python decodes the bytes of a file name that are not UTF-8 to surrogates."""


@validate_arguments
def build_manifest(patterns: Mapping[str, str], root: FilePath = ".") -> Manifest:
    """Build a manifest from file names. A capture that lacks one modality gets an empty cell.

    Args:
        patterns: The pattern of each modality's files. `{name}` is a field, which becomes a column;
            `*` matches any text within a name, and `**/` any directories. The modalities are
            joined on the fields that all patterns have.
        root: The directory that the patterns are relative to.

    Example:
        multibio.build_manifest({"visible": "visible/{set}-{subject}-*.png"}, "multibio-demo/data")
    """
    if not patterns:
        raise InputError("give at least one pattern")
    field_lists = [_parse_fields(modality, pattern) for modality, pattern in patterns.items()]
    all_fields = [name for fields in field_lists for name in fields]
    for modality in patterns:
        if modality in all_fields:
            raise InputError(f"'{modality}' names both a modality and a field")
    join_fields = [name for name in field_lists[0] if all(name in fields for fields in field_lists)]
    rows = _join_files(Path(root), patterns, join_fields)
    column_names = dict.fromkeys(["subject", *patterns, *all_fields])
    columns = {name: [row.get(name, "") for row in rows] for name in column_names}
    return Manifest(pl.DataFrame(columns), Path(root), str(root))


def _join_files(
    root: Path, patterns: Mapping[str, str], join_fields: list[str]
) -> list[dict[str, str]]:
    """One row for each value of `join_fields`, sorted. If all patterns are equal, one per file."""
    rows_by_key: dict[tuple[str, ...], dict[str, str]] = {}
    needs_join = len(set(patterns.values())) > 1
    for modality, pattern in patterns.items():
        for file, field_values in _match_files(root, pattern).items():
            key = tuple(field_values[name] for name in join_fields) if needs_join else (file,)
            row = rows_by_key.setdefault(key, {})
            if modality in row:
                raise InputError(
                    f"{row[modality]} and {file} have the same {', '.join(join_fields)}; "
                    "add a field that distinguishes them, such as {sample}, to every pattern"
                )
            row.update(field_values)
            row[modality] = file
    return [rows_by_key[key] for key in sorted(rows_by_key)]


def _parse_fields(modality: str, pattern: str) -> list[str]:
    """Validate `pattern`, and return its distinct field names in order."""
    tokens = list(_TOKEN.finditer(pattern))
    fields = list(dict.fromkeys(token["field"] for token in tokens if token["field"]))
    if "subject" not in fields:
        raise InputError(f"the pattern for {modality}, '{pattern}', has no {{subject}}")
    if len(_UNDELIMITED_SUBJECT.findall(pattern)) == pattern.count("{subject}"):
        raise InputError(
            f"'{pattern}' does not say where the subject starts and ends; "
            "add the delimiter beside it, as in {subject}_*"
        )
    if "**" in _RECURSIVE_COMPONENT.sub("", pattern):
        raise InputError(f"'{pattern}': ** must be a whole path component, as in a/**/b")
    if len(tokens) > MAX_TOKEN_COUNT:
        raise InputError(
            f"'{pattern}': {len(tokens)} fields and wildcards are past the limit of "
            f"{MAX_TOKEN_COUNT}"
        )
    return fields


def _match_files(root: Path, pattern: str) -> dict[str, dict[str, str]]:
    """The field values of each file that matches `pattern`, by its POSIX path."""
    pattern_path = PurePath(pattern.replace("\\", "/"))
    anchor = pattern_path.anchor  # `Path.glob` takes no absolute pattern
    relative_pattern = pattern_path.relative_to(anchor).as_posix()
    expression = _compile_pattern(relative_pattern)
    glob = _FIELD_OR_STAR_RUN.sub("*", relative_pattern.replace("[", "[[]"))
    try:
        candidates = list_data_files(root / anchor, glob)
    except (OSError, ValueError) as error:
        raise InputError(f"{root}: cannot search for '{pattern_path}': {error}") from error
    values_by_file = {}
    for path in candidates:
        if match := expression.fullmatch(path.as_posix()):
            file = anchor + path.as_posix()
            if _SURROGATE.search(file):
                raise InputError(f"{root}: the name {file!a} is not UTF-8; rename the file")
            values_by_file[file] = match.groupdict()
    if not values_by_file:
        raise InputError(f"{root}: no file matches '{pattern_path}'")
    return values_by_file


def _compile_pattern(pattern: str) -> re.Pattern[str]:
    """A regular expression with a named group for each field. A repeated field must be equal."""
    parts = []
    defined_fields = set()
    literal_start = 0
    for token in _TOKEN.finditer(pattern):
        parts.append(re.escape(pattern[literal_start : token.start()]))
        literal_start = token.end()
        name = token["field"]
        if name is None:
            parts.append("(?:.*/)?" if token["directories"] else "[^/]*")
        elif not name.isidentifier():
            raise InputError(f"'{pattern}': the field {{{name}}} must start with a letter")
        elif name in defined_fields:
            parts.append(f"(?P={name})")
        else:
            parts.append(f"(?P<{name}>[^/]+?)")
            defined_fields.add(name)
    parts.append(re.escape(pattern[literal_start:]))
    return re.compile("".join(parts))
