"""Model selection for fusers: the DET loss, and significance tests between settings."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from multibio.contracts.sample import Array

MIN_FMR = 1e-5
"""The lowest false match rate that the DET loss covers."""
HELD_OUT_STANDARD_ERRORS = 1.64
"""The gain that a candidate needs on held-out trials: a one-sided test at 5%."""
IN_SAMPLE_STANDARD_ERRORS = 3
"""The gain that it needs on training trials. It is higher, since they are not held out and one
subject's trials are not independent."""
DISCOUNT_FLOORS = (1e-6, 1e-7, 1e-8, 1e-10)
"""The floors that `apply_discount_floor` tries, highest first. Higher ones gain little more."""
MAX_FLOOR_LOSS_INCREASE = 0.0025
"""The most that a discount floor may add to the mean DET loss of the training trials."""


def compute_det_loss(scores: Array, genuine: Array, weight: Array) -> Array:
    """For each genuine trial, the fraction of operating points at which it is rejected.

    The points are spread evenly over the log of the false match rate, from the lowest that the
    trials can measure up to 1. So the mean is an area under the DET curve, which emphasises the low
    rates that systems run at, and varies much less than the error at any one of them.

    A NaN score is rejected at every point.
    """
    is_impostor = ~genuine & ~np.isnan(scores)
    order = np.argsort(scores[is_impostor])
    impostor_scores = scores[is_impostor][order]
    cumulative_weight = np.append(0, np.cumsum(weight[is_impostor][order]))
    total_weight = cumulative_weight[-1]

    # The FMR at each genuine score. An impostor with the same score counts as half a false match.
    genuine_scores = scores[genuine]
    weight_below = cumulative_weight[np.searchsorted(impostor_scores, genuine_scores, "left")]
    weight_up_to = cumulative_weight[np.searchsorted(impostor_scores, genuine_scores, "right")]
    fmr = 1 - (weight_below + weight_up_to) / (2 * total_weight)
    fmr[np.isnan(genuine_scores)] = 1

    lowest_fmr = max(MIN_FMR, 1 / (1 + max(total_weight, len(impostor_scores))))
    return 1 - np.log(np.minimum(fmr + lowest_fmr, 1)) / np.log(lowest_fmr)


def select_best_candidate(
    losses: Iterable[Array], weight: Array, standard_errors: float = HELD_OUT_STANDARD_ERRORS
) -> int:
    """The index of the best candidate, from each one's `losses` on the same trials of `weight`.

    The first is the default. Another is selected only if its mean loss is lower by more than
    `standard_errors`.
    """
    default_loss, *other_losses = losses
    trial_shares = weight / weight.sum()
    gain_lower_bounds = [0.0]
    for loss in other_losses:
        gains = default_loss - loss
        mean_gain = trial_shares @ gains
        standard_error = np.sqrt(trial_shares**2 @ (gains - mean_gain) ** 2)
        gain_lower_bounds.append(mean_gain - standard_errors * standard_error)
    # Rounding makes equal candidates tie, so that the earliest of them is selected.
    return int(np.argmax(np.round(gain_lower_bounds, 12)))


def select_best_setting[Setting](
    settings: Sequence[Setting],
    compute_scores: Callable[[Setting], Array],
    genuine: Array,
    weight: Array,
) -> Setting:
    """The first of `settings`, unless another has a significantly lower DET loss.

    `compute_scores` returns the training trials' scores under one setting.
    """
    if len(settings) == 1:
        return settings[0]
    losses = (compute_det_loss(compute_scores(setting), genuine, weight) for setting in settings)
    return settings[select_best_candidate(losses, weight[genuine], IN_SAMPLE_STANDARD_ERRORS)]


def apply_discount_floor(
    discounts: Sequence[float],
    compute_scores: Callable[[Sequence[float]], Array],
    genuine: Array,
    weight: Array,
) -> list[float]:
    """Raise each source's discount to the highest of `DISCOUNT_FLOORS` that barely adds loss.

    Training data seldom includes a failed or spoofed source, so a fit would trust each without
    limit. A discount ε caps a source's evidence near log 1/ε, which the other sources can outweigh.

    `compute_scores` returns the training trials' scores under one discount per source.
    """
    if len(discounts) < 2:
        return list(discounts)

    def compute_mean_loss(candidate: Sequence[float]) -> float:
        losses = compute_det_loss(compute_scores(candidate), genuine, weight)
        return float(np.average(losses, weights=weight[genuine]))

    max_loss = compute_mean_loss(discounts) + MAX_FLOOR_LOSS_INCREASE
    for floor in DISCOUNT_FLOORS:
        floored = [max(discount, floor) for discount in discounts]
        if compute_mean_loss(floored) <= max_loss:
            return floored
    return list(discounts)
