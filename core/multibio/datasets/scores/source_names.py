"""Matching a table's sources to those of training: by equal names, or by the user's mapping."""

from collections.abc import Mapping, Sequence

from multibio.contracts.errors import InputError
from multibio.datasets.delimited import normalize_column_name

type SourceMap = Mapping[str, str]
"""For some sources of training, the name that each has in the scores."""


def match_source_names(
    names: Sequence[str], trained_names: Sequence[str], source_map: SourceMap, location: str
) -> dict[str, str]:
    """For each of `names` that has one, its source among `trained_names`.

    Case and spaces are ignored. `location` names the files in an error.
    """
    names_by_key = {normalize_column_name(name): name for name in names}
    trained_names_by_key = {normalize_column_name(name): name for name in trained_names}
    matches: dict[str, str] = {}
    for mapped_source, mapped_column in source_map.items():
        trained_name = trained_names_by_key.pop(normalize_column_name(mapped_source), None)
        name = names_by_key.pop(normalize_column_name(mapped_column), None)
        if trained_name is None or name is None:
            raise InputError(
                f"{location}: cannot map {mapped_source}={mapped_column}. In SOURCE=COLUMN, SOURCE "
                f"is one of {_quote_names(trained_names)}, COLUMN is one of {_quote_names(names)}, "
                "and each may be mapped once"
            )
        matches[name] = trained_name
    for key, name in names_by_key.items():
        if key in trained_names_by_key:
            matches[name] = trained_names_by_key[key]
    return matches


def create_mismatch_error(
    names: Sequence[str], trained_names: Sequence[str], location: str
) -> InputError:
    return InputError(
        f"{location}: the sources {_quote_names(names)} do not match the trained sources "
        f"{_quote_names(trained_names)}. Map each trained SOURCE to its COLUMN with --map "
        'SOURCE=COLUMN (in Python, source_map={"SOURCE": "COLUMN"}), or select the columns to use '
        "with --column"
    )


def _quote_names(names: Sequence[str]) -> str:
    return ", ".join(f"'{name}'" for name in names)
