"""The metadata of a trained model, which `Model.facts` holds."""

from typing import NotRequired, TypedDict

from multibio.io.text import Block, format_percent, format_short_percent
from multibio.verification.calibration_record import CalibrationRecord

USELESS_FNMR = 0.5
"""A model that rejects a larger share of its held-out genuine trials gets a warning."""


class ModelMetadata(TypedDict):
    """A model of format 1 lacks the optional keys. One that was not trained has counts of 0."""

    graph: str
    inputs: list[str]
    absent: NotRequired[list[str]]
    """The graph's inputs for which the manifest had no column."""
    required: list[str]
    fmr: float
    threshold: float
    """For `fmr`, with all inputs present."""
    subjects: int
    samples: int
    failed_samples: int
    impostor_trials: int
    training_eer: float | None
    training_cllr: NotRequired[float]
    eer_threshold: NotRequired[float]
    training_fnmr: float | None
    guards: NotRequired[list[str]]
    """The names of the guards that training kept."""
    models: NotRequired[list[str]]
    """For a graph that needed no training, the stored models that it combines."""
    extraction: NotRequired[str]
    """The id of a model of format 2. Other formats use the hash of the file."""
    successor: NotRequired[str]
    """For an earlier ready-made model, the name of the one that replaced it."""
    calibrations: NotRequired[list[CalibrationRecord]]
    """One for each call of `calibrate` that led to this model, the latest last."""


def summarize_training(metadata: ModelMetadata, fmr: float) -> list[Block]:
    paragraphs: list[Block] = []
    training_fnmr = metadata["training_fnmr"]
    if training_fnmr is not None and training_fnmr > USELESS_FNMR:
        paragraphs.append(
            "WARNING: this model rejects most genuine trials, so it is of little use. Check the "
            "subjects' labels, and try another graph or a higher --fmr."
        )
    if absent_inputs := ", ".join(metadata.get("absent", ())):
        paragraphs.append(
            f"The manifest has no column for {absent_inputs}, so the model does without."
        )
    if model_names := ", ".join(metadata.get("models", ())):
        paragraphs.append(f"'{metadata['graph']}' uses the models {model_names}, as they are.")
    else:
        paragraphs.append(
            f"Trained '{metadata['graph']}' on {metadata['samples']:,} samples of "
            f"{metadata['subjects']} subjects; {metadata['failed_samples']} failed to acquire."
        )
        paragraphs.append(f"The held-out EER is {format_percent(metadata['training_eer'])}.")
    paragraphs.append(
        f"The threshold is {metadata['threshold']:.2f}, for an FMR of {format_short_percent(fmr)}."
    )
    if training_fnmr is not None:
        paragraphs.append(
            f"It rejected {format_percent(training_fnmr)} of the held-out genuine trials that "
            "had a score."
        )
    if guard_names := ", ".join(metadata.get("guards", ())):
        paragraphs.append(f"Its guards, which may withhold further matches: {guard_names}.")
    return paragraphs
