"""Every node's output for one verification, as files and as one overview image."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from multibio.contracts.arguments import FilePath, validate_arguments
from multibio.contracts.sample import Array, Json, Sample
from multibio.engine.attempts import expand_attempts
from multibio.engine.component_errors import wrap_component_errors
from multibio.engine.extraction import CaptureRun, SampleFailure
from multibio.graphs.fitted import FittedNode
from multibio.io.files import create_overwrite_error, replace_atomically, wrap_write_errors
from multibio.verification.capture_input import AttemptLike, Meta, split_attempt
from multibio.verification.decision import Decision, to_json_value
from multibio.verification.model import Model
from multibio.verification.trace_overview import Tile, draw_message, draw_overview

INDEX_FILE_NAME = "trace.json"
OVERVIEW_FILE_NAME = "overview.png"
MAX_NOTE_SIZE = 64
"""A larger array among a sample's notes is left out of the index file."""

type TraceFiles = dict[str, Image.Image | Array]


@dataclass
class _CaptureTrace:
    notes: dict[str, Json] = field(default_factory=dict)
    """By node name, its notes or its failure."""
    files: TraceFiles = field(default_factory=dict)
    tiles: list[Tile] = field(default_factory=list)


@validate_arguments
def trace(
    folder: FilePath,
    model: Model,
    captures: Mapping[str, AttemptLike],
    decision: Decision,
    meta: Meta = None,
) -> Path:
    """Write every per-sample node's output for some captures, as files and as one overview image.

    Args:
        folder: The output directory. An earlier trace there is replaced.
        model: The model that decided.
        captures: The captures by side, such as `{"reference": ..., "probe": ...}`.
        decision: The result of the verification.
        meta: Metadata of the captures.

    Returns:
        The path of the overview image.
    """
    traces = {}
    for side, value in captures.items():
        for label, run in _iter_counted_runs(model, value, side, meta, decision):
            with model.workers:
                traces[label] = _trace_capture(model.policy.nodes, run)
    files: TraceFiles = {
        re.sub(r"[^\w.-]+", "-", f"{side}-{name}"): content
        for side, capture_trace in traces.items()
        for name, content in capture_trace.files.items()
    }
    tiles_by_side = {side: capture_trace.tiles for side, capture_trace in traces.items()}
    files[OVERVIEW_FILE_NAME] = draw_overview(tiles_by_side, decision)
    notes_by_side = {side: capture_trace.notes for side, capture_trace in traces.items()}
    _write_files(Path(folder), files, {**asdict(decision), "samples": notes_by_side})
    return Path(folder) / OVERVIEW_FILE_NAME


def _iter_counted_runs(
    model: Model, attempt: AttemptLike, side: str, meta: Meta, decision: Decision
) -> Iterator[tuple[str, CaptureRun]]:
    """Yield a label and a run for each capture that counted, or for the first if none is listed."""
    samples = model.create_sample_store(
        model.create_captures(split_attempt(attempt, side), side, meta)
    )
    (rows,) = expand_attempts(samples, [range(len(samples.captures))])
    counted = {
        (sample["index"], sample["input"], sample["file"])
        for sample in decision.evidence["samples"]
        if sample["side"] == side
    }
    captures = samples.captures
    rows = [
        row
        for row in rows
        if any(
            (captures[row].index, name, captures[row].describe_inputs(frozenset([name]))) in counted
            for name in captures[row].inputs
        )
    ] or [0]
    for number, row in enumerate(rows, 1):
        yield f"{side} {number}" if len(rows) > 1 else side, samples.create_run([], row)


def _trace_capture(nodes: list[FittedNode], run: CaptureRun) -> _CaptureTrace:
    result = _CaptureTrace()
    for node in nodes:
        if node.per_trial:
            continue
        output = run.compute_output(node)
        if isinstance(output, SampleFailure):
            result.notes[node.name] = output.to_json()
            if output.step == node.method:  # and not one of its ancestors
                message = f"{output.reason}: {output.detail.rpartition(': ')[2]}"
                result.tiles.append(Tile(node.name, draw_message(message)))
            continue
        notes = output.notes if isinstance(output, Sample) else {}
        result.notes[node.name] = {
            name: to_json_value(note) for name, note in notes.items() if _is_small_note(note)
        }
        result.files[f"{node.name}.npy"] = output.data if isinstance(output, Sample) else output
        for tile in _illustrate_node(node, run):
            result.files[f"{tile.caption}.png"] = tile.image
            result.tiles.append(tile)
    return result


def _is_small_note(note: Any) -> bool:
    if isinstance(note, np.ndarray):
        return note.size <= MAX_NOTE_SIZE
    return isinstance(note, str | int | float | np.generic)


def _illustrate_node(node: FittedNode, run: CaptureRun) -> Iterator[Tile]:
    output: Any = run.extract_features(node) if node.kind == "matcher" else run.compute_output(node)
    if isinstance(output, SampleFailure):
        return
    if node.kind == "input":
        illustrations = {"": output.data} if output.data.ndim > 1 else {}
    else:
        inputs = [run.compute_sample(source) for source in node.inputs]
        with wrap_component_errors(node, "illustrating"):
            illustrations = node.component.illustrate(output, *inputs)
    for title, pixels in illustrations.items():
        if pixels.dtype != np.uint8:
            pixels = pixels.astype(float)
            pixels = ((pixels - pixels.min()) * 255 / (np.ptp(pixels) or 1)).astype(np.uint8)
        yield Tile(f"{node.name} {title}".strip(), Image.fromarray(pixels))


def _write_files(directory: Path, files: TraceFiles, index: Json) -> None:
    """Replace any earlier trace. The index is written first, so that it lists every file."""
    index_path = directory / INDEX_FILE_NAME
    try:
        earlier_names = {INDEX_FILE_NAME, *json.loads(index_path.read_bytes())["multibio_files"]}
    except OSError, ValueError, KeyError, TypeError:
        earlier_names = set()
    for name in {INDEX_FILE_NAME, *files} - earlier_names:
        if (directory / name).exists():
            raise create_overwrite_error(directory / name)
    with wrap_write_errors(directory):
        directory.mkdir(0o700, parents=True, exist_ok=True)
        for path in list(directory.iterdir()):
            if path.name in earlier_names and path != index_path:
                path.unlink()
    with replace_atomically(index_path, 0o600) as temporary_path:
        temporary_path.write_text(json.dumps({**index, "multibio_files": list(files)}, indent=2))
    for name, content in files.items():
        with (
            replace_atomically(directory / name, 0o600) as temporary_path,
            temporary_path.open("wb") as file,
        ):
            if isinstance(content, Image.Image):
                content.save(file, "png")
            else:
                np.save(file, content)
