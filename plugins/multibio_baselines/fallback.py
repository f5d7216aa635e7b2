"""A selector for inputs that may be missing, such as a dead camera's."""

import numpy as np

from multibio import Evidence, Selector, Trials


class Fallback(Selector):
    """Takes the first branch that gives a score. Later ones run only for the remaining trials."""

    def select(self, trials: Trials) -> Evidence:
        scores = np.full(len(trials), np.nan)
        branches = np.full(len(trials), -1)
        for source in range(trials.sources):
            remaining = np.flatnonzero(np.isnan(scores))
            if not len(remaining):
                break
            scores[remaining] = trials[remaining].score(source)
            has_score = ~np.isnan(scores[remaining])
            branches[remaining[has_score]] = source
        return Evidence(scores, {"branch": branches})
