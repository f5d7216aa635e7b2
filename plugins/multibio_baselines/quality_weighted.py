"""Score fusion that weights each trial's sources by the quality of its samples.

The method is in `multibio.toolkit.quality_fusion`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import Field

from multibio import Array, BeliefFuser, State, Trials
from multibio.toolkit.quality_features import sort_side_qualities
from multibio.toolkit.quality_fusion import QualityFusion, fit_quality_fusion
from multibio.toolkit.scaling import clip_outliers, compress_low_outliers


class QualityWeighted(BeliefFuser):
    """A weighted sum whose positive weights and offsets follow the qualities of both samples."""

    ridge: float = Field(0.01, gt=0)
    """The penalty on the qualities' effect on the weights; a high one makes them constant."""
    prior: float = Field(0.05, gt=0, lt=1)
    """The genuine class's share of the weight. A low one concentrates the fit on low FMRs."""

    def fit(self, trials: Trials, genuine: Array, weight: Array) -> State:
        outlier_bounds, scores = clip_outliers(trials.scores, genuine, weight)
        qualities = sort_side_qualities(*trials.qualities())
        ties = np.tile(trials.ties(), 2) if trials.ties().any() else None
        rule = fit_quality_fusion(scores, qualities, genuine, weight, ties, self.ridge, self.prior)
        return {"fences": outlier_bounds, **rule._asdict()}

    def fuse(self, trials: Trials) -> Array:
        scores = compress_low_outliers(trials.scores, self.state["fences"])
        return self._rule(scores, sort_side_qualities(*trials.qualities()))

    def describe(self) -> Mapping[str, Any]:
        slopes = self._rule.slopes_at_mean_quality
        return {"weights_at_usual_quality": [float(f"{slope:.3g}") for slope in slopes]}

    @property
    def _rule(self) -> QualityFusion:
        return QualityFusion(*(self.state[name] for name in QualityFusion._fields))
