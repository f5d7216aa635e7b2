"""Converting the arguments of `verify` and its relatives into captures."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from multibio.contracts.errors import InputError, suggest_name
from multibio.datasets.captures import Capture, Media, convert_to_source, normalize_metadata
from multibio.datasets.positions import parse_position
from multibio.engine.readers import find_served_inputs
from multibio.graphs.catalog import Catalog
from multibio.verification.template import Template

type Meta = Mapping[str, Any] | None
SIDE_NAMES = ("reference", "probe", "sample")
MAX_ATTEMPT_SAMPLES = 1000

type CaptureLike = Media | Mapping[str, Media | None] | Template
"""A file or its content for each available input. The name may be omitted if the model has one
input, or if the file says which inputs it holds."""
type NamedLists = Mapping[str, Media | Template | Sequence[Media | Template] | None]
type AttemptLike = Media | Template | NamedLists | Sequence[Media | Template | NamedLists]
"""A capture, a list of captures, or a dict with a list for some inputs."""


def split_attempt(attempt: Any, side: str) -> list[CaptureLike]:
    """Return the captures of an `AttemptLike`. The lists of a dict are paired by their indices."""
    if isinstance(attempt, list | tuple):
        captures = [capture for item in attempt for capture in split_attempt(item, side)]
    elif isinstance(attempt, Template):
        captures = [attempt, *attempt.others]
    elif isinstance(attempt, Mapping):
        captures = _split_named_lists(attempt, side)
    else:
        captures = [attempt]
    if not 0 < len(captures) <= MAX_ATTEMPT_SAMPLES:
        raise InputError(
            f"the {side} has {len(captures):,} samples; give from 1 to {MAX_ATTEMPT_SAMPLES:,}"
        )
    return captures


def _split_named_lists(values: Mapping[str, Any], side: str) -> list[CaptureLike]:
    templates: dict[int, Template] = {}  # one template may be given under several inputs
    files = {}
    for name, value in values.items():
        items = value if isinstance(value, list | tuple) else [value]
        files[name] = [item for item in items if not isinstance(item, Template)]
        for template in (item for item in items if isinstance(item, Template)):
            if name not in template.inputs:
                raise InputError(
                    f"the {side}'s {name} is a template of {', '.join(template.inputs)}"
                )
            templates[id(template)] = template
    captures: list[CaptureLike] = [
        dict(zip(files, row, strict=True)) for row in zip_longest(*files.values())
    ]
    for template in templates.values():
        captures += split_attempt(template, side)
    return captures or [{}]


def distribute_positions(captures: Sequence[Capture], side: str) -> list[Capture]:
    """Give each file its own item of a stated list of positions, such as "left,right"."""
    metas = [dict(capture.meta) for capture in captures]
    for name in {name for capture in captures for name in capture.inputs}:
        key = f"{name}.position"
        rows = [row for row, item in enumerate(captures) if name in item.inputs and item.meta]
        for rank, row in enumerate(rows):
            positions = (metas[row].get(key) or metas[row].get("position", "")).split(",")
            if len(positions) == 1 or not all(map(parse_position, positions)):
                continue
            if len(positions) != len(rows):
                raise InputError(
                    f"{len(positions)} positions are stated for the {side}'s {name}, which has "
                    f"{len(rows)} sample(s)"
                )
            metas[row][key] = positions[rank]
    return [replace(capture, meta=metas[row], index=row) for row, capture in enumerate(captures)]


def create_capture(
    media: Media | Mapping[str, Media | None],
    side: str,
    meta: Meta,
    input_names: Sequence[str],
    model_name: str,
    catalog: Catalog,
) -> Capture:
    """`media` is a dict by input name, or one value for every input that it serves."""
    if not isinstance(media, Mapping):
        if len(input_names) > 1:
            source = convert_to_source(media, f"the {side}")
            if served_inputs := find_served_inputs(source, input_names, catalog):
                side_meta = _select_side_meta(meta or {}, side, input_names)
                return Capture(dict.fromkeys(served_inputs, source), side, side_meta)
            raise InputError(f"name the inputs of the {side}: {', '.join(input_names)}")
        media = {input_names[0]: media}
    sources = {}
    for name, value in media.items():
        if name not in input_names:
            hint = suggest_name(name, input_names)
            raise InputError(f"{model_name} has no input named '{name}'; {hint}")
        if value is None:
            continue
        source = sources[name] = convert_to_source(value, f"the {side}'s {name}")
        if isinstance(source, Path) and not source.is_file():
            raise InputError(f"{source}: no such file, or it is a directory")
    return Capture(sources, side, _select_side_meta(meta or {}, side, input_names))


def _select_side_meta(
    meta: Mapping[str, Any], side: str, input_names: Sequence[str]
) -> dict[str, str]:
    """Return `meta`, in which a key with the prefix `side` overrides the key without it."""
    valid_scopes = [*SIDE_NAMES, *input_names]
    meta = {
        key: ",".join(value)
        if key.endswith("position") and isinstance(value, list | tuple)
        else value
        for key, value in meta.items()
    }
    side_meta = {}
    for key, value in meta.items():
        *scopes, _ = key.split(".")
        for scope in scopes:
            if scope not in valid_scopes:
                hint = suggest_name(scope, valid_scopes)
                raise InputError(f"metadata '{key}': '{scope}' is no side and no input; {hint}")
        if scopes[:1] == [side]:
            side_meta[key.removeprefix(f"{side}.")] = value
    return normalize_metadata({**meta, **side_meta})
