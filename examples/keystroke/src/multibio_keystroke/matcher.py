"""A matcher of keystroke dynamics."""

import numpy as np
from pydantic import Field

from multibio import Array, Examples, Failure, Matcher, Reason, Sample, State

STD_EPSILON = 1e-6
"""Prevents a division by zero for a feature that is constant in training."""


class KeystrokeMatcher(Matcher):
    """The scaled Manhattan distance between log hold times and log latencies."""

    version = "1"
    takes = "keystrokes"
    direction = "distance"

    keys: int = Field(10, ge=2)
    """The number of keys in the phrase."""

    def extract(self, sample: Sample) -> Array:
        expected_shape = (self.keys, 2)
        if sample.data.shape != expected_shape:
            detail = f"the sample has shape {sample.data.shape}; expected {expected_shape}"
            raise Failure(Reason.NOT_FOUND, detail)
        press_times, release_times = sample.data.T
        hold_times = release_times - press_times
        latencies = np.diff(press_times)
        durations = np.concatenate([hold_times, latencies])
        is_valid = np.isfinite(durations) & (durations > 0)
        if not is_valid.all():
            detail = f"a duration is {durations[~is_valid][0]:g} s; it must be finite and above 0"
            raise Failure(Reason.NO_SIGNAL, detail)
        return np.log(durations)

    def fit(self, examples: Examples[Array]) -> State:
        return {"spread": np.std(examples.items, axis=0) + STD_EPSILON}

    def project(self, template: Array) -> Array:
        return template / self.state["spread"]

    def compare(self, reference: Array, probe: Array) -> float:
        return float(np.abs(reference - probe).mean())
