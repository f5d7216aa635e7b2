"""Notes on subjects that occur in several splits."""

from collections.abc import Set


def describe_subject_overlap(training: Set[int], dev: Set[int], test: Set[int]) -> list[str]:
    """Return notes on subjects in several splits. `dev` is empty unless that split is held out."""
    notes = []
    if seen_subjects := (training | dev) & test:
        notes.append(
            f"{len(seen_subjects)} subjects are in both the training and the test split, so these "
            "figures may not hold for new people."
        )
    if trained_subjects := training & dev:
        notes.append(
            f"{len(trained_subjects)} dev subjects are also in the training split, so the "
            "thresholds may be too low."
        )
    return notes
