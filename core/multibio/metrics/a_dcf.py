"""The architecture-agnostic detection cost function (a-DCF) of Shim et al. (2024)."""

from collections.abc import Sequence
from math import inf, isclose
from typing import NamedTuple

from multibio.contracts.errors import InputError
from multibio.metrics.rates import Roc

CLASS_COUNT = 3
PRIOR_SUM_TOLERANCE = 1e-3
NAMED_PARAMETERS = {
    "default": (0.9, 0.05, 0.05, 1, 10, 20),
    "asvspoof5": (0.9405, 0.0095, 0.05, 1, 10, 10),
}


class DetectionCost(NamedTuple):
    """Each list is for genuine trials, impostor trials and attacks, in that order."""

    priors: list[float]
    costs: list[float]

    @classmethod
    def parse(cls, value: str | Sequence[float]) -> DetectionCost:
        """Take a name, or three priors and three costs as numbers or as comma-separated text."""
        items = value
        if isinstance(value, str):
            items = NAMED_PARAMETERS.get(value.lower()) or value.split(",")  # type: ignore[assignment]
        try:
            numbers = [float(item) for item in items]
        except ValueError:
            numbers = []
        if len(numbers) != 2 * CLASS_COUNT or not all(0 <= number < inf for number in numbers):
            raise InputError(
                f"--a-dcf (a_dcf) is {value!r}, and must be {', '.join(NAMED_PARAMETERS)}, or six "
                "numbers of at least 0: the priors of genuine trials, impostor trials and attacks, "
                "and then the costs of their errors, as in 0.9,0.05,0.05,1,10,20"
            )
        cost = cls(numbers[:CLASS_COUNT], numbers[CLASS_COUNT:])
        if not isclose(sum(cost.priors), 1, abs_tol=PRIOR_SUM_TOLERANCE):
            raise InputError(f"--a-dcf (a_dcf): the priors {cost.priors} must sum to 1")
        if not cost.default_cost:
            raise InputError(
                f"--a-dcf (a_dcf): with {value!r}, accepting or rejecting every trial costs 0, so "
                "the a-DCF cannot be normalised"
            )
        return cost

    @property
    def weights(self) -> list[float]:
        return [prior * cost for prior, cost in zip(self.priors, self.costs, strict=True)]

    @property
    def default_cost(self) -> float:
        """The cost of rejecting every trial or of accepting every trial, whichever is lower."""
        genuine_weight, impostor_weight, attack_weight = self.weights
        return min(genuine_weight, impostor_weight + attack_weight)

    def compute_minimum(self, impostor_roc: Roc, attack_roc: Roc) -> float:
        """The two curves have the same genuine scores, and therefore the same thresholds."""
        fmr, frr = impostor_roc.curve
        iapmr, _ = attack_roc.curve
        genuine_weight, impostor_weight, attack_weight = self.weights
        costs = genuine_weight * frr + impostor_weight * fmr + attack_weight * iapmr
        return float(costs.min() / self.default_cost)


DEFAULT_COST = DetectionCost.parse("default")
