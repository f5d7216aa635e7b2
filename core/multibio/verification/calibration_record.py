"""What a calibrated model records of its calibration, and its summary."""

from collections.abc import Sequence
from typing import TypedDict

from multibio.contracts.sample import Json
from multibio.io.text import Block, format_percent, format_short_percent
from multibio.report.tables import format_interval

HIGH_FRR = 0.2
RATE_LABELS = {"far": "FAR", "frr": "FRR", "undecided": "Genuine, no decision"}


class CalibrationRecord(TypedDict):
    """It holds no subject's id."""

    model_id: str
    """The `Model.extraction` of the model that was calibrated."""
    manifest: str
    """The file's name."""
    data_hash: str
    """Of the samples' contents."""
    subjects: int
    samples: int
    fmr: float
    holds_within_groups: bool
    """Whether a later calibration needs `worst_of` to loosen a threshold."""
    offset: float
    """What was added to the ratios of the pattern with the most evidence at the site."""
    threshold_change: float
    """For that pattern and `fmr`, beyond the offset. Above 0 is stricter."""
    deduction: float
    """What a trial at that threshold loses if the adapted guards place it at the site."""
    adapted_guards: list[str]
    before: Json
    """Each of `RATE_LABELS`, with its counts and its interval, and `cllr`."""
    after: Json
    """The same, from calibrations that saw neither subject of a trial."""


def summarize_calibration(graph_name: str, records: Sequence[CalibrationRecord]) -> list[Block]:
    record = records[-1]
    rows = [["", "Before", "95% interval", "After", "95% interval"]]
    for key, label in RATE_LABELS.items():
        rows.append([label])
        for rate in (record["before"][key], record["after"][key]):
            rows[-1] += [format_percent(rate["rate"]), format_interval(rate["interval"])]
    rows.append(
        ["Cllr", f"{record['before']['cllr']:.3f}", "", f"{record['after']['cllr']:.3f}", ""]
    )
    change = record["threshold_change"]
    change_text = f"is {'stricter' if change > 0 else 'looser'} by {abs(change):.2f}"
    paragraphs: list[Block] = [
        f"Calibrated '{graph_name}' on {record['samples']:,} samples of {record['subjects']:,} "
        f"subjects in {record['manifest']}.",
        f"The threshold for an FMR of {format_short_percent(record['fmr'])} "
        f"{change_text if change else 'stays'}.",
    ]
    if earlier_names := ", ".join(item["manifest"] for item in records[:-1]):
        paragraphs.insert(1, f"It was calibrated before, on {earlier_names}.")
    if record["offset"]:
        paragraphs.append(
            f"An offset of {record['offset']:+.1f} is then added to all scores and thresholds, "
            "which changes no comparison between them."
        )
    if guard_names := ", ".join(record["adapted_guards"]):
        paragraphs.append(
            f"These guards learned the site: {guard_names}. A score from there must be "
            f"{record['deduction']:.2f} higher than others to match."
        )
    paragraphs += ["Errors on held-out subjects. No decision counts as a rejection.", rows]
    if (record["after"]["frr"]["rate"] or 0) > HIGH_FRR:
        paragraphs.append(
            "Calibration cannot separate the scores better. To lower the FRR, train on the site's "
            "data, and migrate the gallery."
        )
    return paragraphs
