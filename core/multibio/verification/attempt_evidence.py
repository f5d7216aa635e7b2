"""Which samples of an attempt counted, and which are to be captured again."""

from collections.abc import Iterator, Sequence

import numpy as np

from multibio.contracts.errors import Reason
from multibio.contracts.sample import Json
from multibio.contracts.trials import PROBE, REFERENCE, SIDES
from multibio.decision.policy import Policy
from multibio.engine.comparisons import Comparisons
from multibio.engine.pooled_comparisons import ChannelPairs, PooledComparisons
from multibio.engine.samples import SampleStore
from multibio.verification.failures import SIDE_NAMES

NO_RETAKE_REASONS = (Reason.MISSING, Reason.VETOED)


def list_counted_samples(source: Comparisons, trial: int) -> list[Json]:
    """Describe each given sample that counted in `trial`. Two single captures give nothing."""
    if not isinstance(source, PooledComparisons):
        return []
    return [
        description
        for channel in source.channels
        for side in SIDES
        for description in _describe_samples(source, channel, trial, side)
    ]


def _describe_samples(
    source: Comparisons, channel: ChannelPairs, trial: int, side: int
) -> Iterator[Json]:
    samples = source.sides[side]
    if not isinstance(samples, SampleStore):
        return
    rows = (channel.references, channel.probes)[side][trial]
    best_llrs = np.fmax.reduce(channel.llrs[trial], axis=PROBE if side == REFERENCE else REFERENCE)
    for row, llr in zip(rows.tolist(), best_llrs.tolist(), strict=True):
        capture = samples.captures[row]
        for name in sorted(channel.inputs.intersection(capture.inputs)) if row >= 0 else ():
            frame = capture.meta.get(f"{name}.frame")
            yield {
                "side": SIDE_NAMES[side],
                "input": name,
                "index": capture.index,
                "file": capture.describe_inputs(frozenset([name])),
                "frame": int(frame) if frame else None,
                "position": capture.get_position(name).decode() or None,
                "score": llr if np.isfinite(llr) else None,
                "best": bool(row == channel.best_pairs[trial, side]),
            }


def format_counted_samples(samples: Sequence[Json]) -> list[list[str]]:
    """Return a table of the samples that were pooled with others."""
    rows = [
        [
            f"{sample['side']} {sample['index'] + 1}",
            sample["file"],
            sample["position"] or "",
            f"{sample['score']:.2f}",
        ]
        for sample in samples
        if sample["score"] is not None
    ]
    return [["Sample", "File", "Position", "Best score"], *rows] if rows else []


def list_retakes(source: Comparisons, policy: Policy, trial: int) -> list[Json]:
    """Describe each failure that a new capture may mend. A gallery's samples have none."""
    retakes = []
    for channel in policy.channels:
        pair = source.get_pairs(channel.nodes[0])[trial].tolist()
        for side, samples in enumerate(source.sides):
            if not isinstance(samples, SampleStore):
                continue
            for failure in samples.list_failures(channel.deciding_nodes, pair[side]):
                if failure.reason not in NO_RETAKE_REASONS:
                    inputs = channel.inputs.intersection(samples.captures[pair[side]].inputs)
                    retakes += [
                        {"side": SIDE_NAMES[side], "input": name, **failure.to_json()}
                        for name in sorted(inputs)
                    ]
    return retakes
