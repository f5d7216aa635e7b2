"""The gate for a presentation attack detector that the user supplies as an ONNX network."""

from collections.abc import Iterable, Mapping
from itertools import batched
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, FiniteFloat, model_validator

from multibio import Array, Examples, Failure, Gate, Reason, Sample, State, TrainingError
from multibio_embeddings.component import NetworkComponent

TRAINING_BATCH_SIZE = 16


class OnnxGate(NetworkComponent, Gate):
    """Vetoes an image that an ONNX network classifies as a presentation attack.

    Its score is the largest `attack` output minus the largest `live` output, or the only output.
    The network's input is (pixel - mean) * scale, where pixels go from 0 to 255.
    """

    classes: tuple[Literal["live", "attack"], ...] = Field(min_length=1)
    """What each value of the network's output is evidence for, such as [live, attack]."""
    threshold: FiniteFloat | None = None
    """It vetoes above this score, or below it if the only class is `live`. It then learns
    nothing."""
    bpcer: float | None = Field(None, gt=0, lt=1)
    """In place of `threshold`, the largest fraction of new subjects' bona fide samples to veto.
    Training sets the threshold, and takes all its samples as bona fide."""

    @model_validator(mode="after")
    def _validate_parameters(self) -> Self:
        if (self.threshold is None) == (self.bpcer is None):
            raise ValueError("set either threshold, such as 0, or bpcer, such as 0.01")
        if len(self.classes) > 1 and len(set(self.classes)) == 1:
            raise ValueError("several classes must include both live and attack")
        return self

    @property
    def learns(self) -> bool:
        return self.threshold is None

    def fit(self, examples: Examples[tuple[Sample]]) -> State:
        from multibio_embeddings.bpcer import fit_threshold  # scipy.stats is slow to import

        scores = []
        for rows in batched(range(len(examples.items)), TRAINING_BATCH_SIZE, strict=False):
            results = self._compute_scores(examples.items[row][0] for row in rows)
            scores += [np.nan if isinstance(result, Failure) else result for result in results]
        attack_scores = self._attack_sign * np.array(scores)
        has_score = np.isfinite(attack_scores)
        if not has_score.any():
            raise TrainingError(f"{self.model}: gave no score for any training sample")
        assert self.bpcer
        limit = fit_threshold(attack_scores[has_score], examples.subjects[has_score], self.bpcer)
        return {"threshold": self._attack_sign * limit}

    def describe(self) -> Mapping[str, Any]:
        return {"threshold": self._get_threshold()}

    def veto_batch(self, images: list[Sample]) -> list[str | Failure | None]:
        return [
            score if isinstance(score, Failure) else self._apply_threshold(score)
            for score in self._compute_scores(images)
        ]

    @property
    def _attack_sign(self) -> int:
        """1 if a higher score indicates an attack, and otherwise -1."""
        return 1 if "attack" in self.classes else -1

    def _get_threshold(self) -> float:
        return self.state["threshold"] if self.threshold is None else self.threshold

    def _apply_threshold(self, score: float) -> str | None:
        threshold = self._get_threshold()
        if self._attack_sign * (score - threshold) <= 0:
            return None
        name, relation = ("attack", "above") if self._attack_sign > 0 else ("live", "below")
        return f"the {name} score is {score:.4g}, {relation} threshold={threshold:.4g}"

    def _compute_scores(self, images: Iterable[Sample]) -> list[float | Failure]:
        return [
            output if isinstance(output, Failure) else self._compute_score(output)
            for output in self._compute_outputs(images)
        ]

    def _compute_score(self, output: Array) -> float | Failure:
        if len(output) != len(self.classes):
            raise self._build_error(
                f"its output has {len(output)} values, but classes names {len(self.classes)}"
            )
        if not np.isfinite(output).all():
            return Failure(Reason.NO_SIGNAL, "the network's output is not finite")
        if len(output) == 1:
            return float(output[0])
        is_attack = np.array(self.classes) == "attack"
        return float(output[is_attack].max()) - float(output[~is_attack].max())
