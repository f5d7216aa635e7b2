"""The pretrained guard for face crops, which models of format 1 get."""

from typing import ClassVar

import numpy as np

from multibio import Array, Guard, GuardTrials, Sample
from multibio_guards.artefact_network import ARTEFACT_CLASSES, load_network, run_network

CLASS_WEIGHTS = {"gain field": 2.0, "occlusion": 1.0, "strokes": 3.0, "grating": 1.0}
"""The other classes do not count, since clean images of an unseen camera can show them."""
CLASS_ONSET_LOG_ODDS = {"gain field": -0.75, "occlusion": 0.0, "strokes": -0.75, "grating": 0.0}
REFERENCE_DOUBT_LOG_ODDS = 3.0
"""Added to a reference's log-odds, so that only a clearly clean reference excuses the probe."""
LIMIT_MARGINS_LLR = (0.0, 8.0)
LIMITS = (1.0, 5.0)
"""The limit rises linearly between these, with the score's margin above the threshold."""

_CLASS_INDICES = [ARTEFACT_CLASSES.index(name) for name in CLASS_WEIGHTS]
_WEIGHTS = np.array(list(CLASS_WEIGHTS.values()))
_ONSETS = np.array([CLASS_ONSET_LOG_ODDS[name] for name in CLASS_WEIGHTS])


class FaceArtefacts(Guard):
    """Withholds a match if a network finds smudges, occlusion, text or stripes in the face crops.

    It needs no training, and can judge from the probe alone.
    """

    takes: ClassVar[str | None] = "image"
    quantity: ClassVar[str] = "the weighted log-odds of smudges, occlusion, text or stripes"

    tolerance: float = 0
    """Raises the limit by this much."""

    def prepare(self) -> None:
        load_network()

    def extract(self, image: Sample) -> Array:
        return run_network(image.data)[_CLASS_INDICES]

    def measure(self, trials: GuardTrials) -> tuple[Array, Array]:
        margins = trials.scores - trials.thresholds
        is_match = margins >= 0
        matches = trials[is_match]
        log_odds = np.fmin(matches.probes, matches.references + REFERENCE_DOUBT_LOG_ODDS)
        values = np.zeros(len(trials))
        values[is_match] = np.maximum(log_odds - _ONSETS, 0) @ _WEIGHTS
        return values, np.interp(margins, LIMIT_MARGINS_LLR, LIMITS) + self.tolerance
