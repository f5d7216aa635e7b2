import numpy as np
import pytest

from multibio import Trials


@pytest.fixture(scope="session")
def fit_component():
    """Fits a component on trials or on a table of scores. By default all trials have weight 1."""

    def fit_on_trials(component, trials, genuine, weight=None):
        if not isinstance(trials, Trials):
            trials = Trials.of(trials)
        if weight is None:
            weight = np.ones(len(genuine))
        return component.with_state(component.fit(trials, genuine, weight))

    return fit_on_trials
