"""A plugin of cheap components on small vectors, which record the engine's calls."""

from collections import Counter
from pathlib import Path

import numpy as np

import multibio
from multibio import Evidence, Failure, Reason, hookimpl

call_counts = Counter()
"""The number of calls, by (operation, ..., sample id)."""
compared_tags = []
"""The `tag` of the `Point` matcher of each comparison, in order."""


class Point(multibio.Matcher):
    """The Euclidean distance between the slices `[first:last]` of two vectors."""

    direction = "distance"
    tag: str = ""
    first: int = 0
    last: int = 8
    file: Path | None = None

    def extract(self, image):
        call_counts["extract", self.tag, image.id] += 1
        if not image.data[self.first : self.last].any():
            raise Failure(Reason.NO_SIGNAL, "all zeros")
        return image.data[self.first : self.last]

    def compare(self, reference, probe):
        return self.compare_pairs([reference], [probe], np.zeros((1, 2), int))[0]

    def compare_pairs(self, references, probes, pairs):
        compared_tags.extend([self.tag] * len(pairs))
        differences = np.asarray(references)[pairs[:, 0]] - np.asarray(probes)[pairs[:, 1]]
        return np.linalg.norm(differences.reshape(len(pairs), -1), axis=1)


class Ragged(multibio.Matcher):
    """Concatenates two inputs into a template of 16 or 17 elements."""

    direction = "similarity"
    arity = (2, 2)

    def extract(self, first, second):
        padding = np.zeros(int(first.data[0] > 0))
        return np.concatenate([first.data, second.data, padding])

    def compare(self, reference, probe):
        return -np.linalg.norm(reference[:16] - probe[:16])


class Memoriser(multibio.Matcher):
    """Overfits: it has no errors on its training samples, and is at chance on all others."""

    direction = "similarity"

    def extract(self, image):
        return image.data

    def fit(self, examples):
        return {"keys": np.array(examples.items)[:, 0], "subjects": examples.subjects}

    def project(self, template):
        """Return the training subject (NaN for an unseen sample) and a pseudorandom value."""
        matching_subjects = self.state["subjects"][self.state["keys"] == template[0]]
        subject = matching_subjects[0] if len(matching_subjects) else np.nan
        return np.array([subject, template[0] * 1000 % 1])

    def compare(self, reference, probe):
        if np.isnan(reference[0]) and np.isnan(probe[0]):
            return reference[1] * probe[1]
        return 50.0 if reference[0] == probe[0] else -50.0


class Doubler(multibio.Preprocessor):
    """Doubles a vector. `fault` makes it mutate its input ("write") or return an array ("type")."""

    fault: str = ""

    def process(self, image):
        call_counts["double", image.id] += 1
        if self.fault == "write":
            image.data[0] = 0
        if self.fault == "type":
            return image.data
        return image.derive(2 * image.data)


class Sign(multibio.Quality):
    """Whether the first value is positive."""

    def measure(self, image):
        return np.array([float(image.data[0] > 0)])


class MaxValueGate(multibio.Gate):
    """Vetoes a vector that has an element above 20."""

    def veto(self, image):
        return "it is too large" if image.data.max() > 20 else None


class Magnitude(multibio.Guard):
    """Withholds a trial whose two vectors both have a large last element."""

    quantity = "the smaller last element"
    limit: float = 10

    def extract(self, image):
        call_counts["guard", image.id] += 1
        if np.isinf(image.data[-1]):
            raise Failure(Reason.NO_SIGNAL, "it is infinite")
        return image.data[-1:]

    def measure(self, trials):
        return np.fmin(trials.references, trials.probes)[:, 0], self.limit


class ByQuality(multibio.Selector):
    """Selects the second branch if the probe's quality is 1, and the first otherwise."""

    def fit(self, trials, genuine, weight):
        references, probes = trials.ids()
        has_same_subject = [
            reference.split("_")[0] == probe.split("_")[0]
            for reference, probe in zip(references, probes, strict=True)
        ]
        assert np.array_equal(has_same_subject, genuine)
        assert len(trials.qualities()[0]) == len(weight)
        return {}

    def select(self, trials):
        _, probe_qualities = trials.qualities()
        branch = probe_qualities[:, 0].astype(int)
        score = np.empty(len(trials))
        for source in (0, 1):
            score[branch == source] = trials[branch == source].score(source)
        return Evidence(score, {"branch": branch})


class ZeroImputingSum(multibio.BeliefFuser):
    """Sums the scores, and imputes 0, a perfect match, for a missing one."""

    def fuse(self, trials):
        return np.nan_to_num(trials.scores).sum(axis=1)


@hookimpl
def multibio_matchers():
    return {"point": Point, "ragged": Ragged, "memoriser": Memoriser}


@hookimpl
def multibio_preprocessors():
    return {"doubler": Doubler}


@hookimpl
def multibio_qualities():
    return {"sign": Sign}


@hookimpl
def multibio_selectors():
    return {"by-quality": ByQuality}


@hookimpl
def multibio_belief_fusers():
    return {"zero-imputing": ZeroImputingSum}


@hookimpl
def multibio_guards():
    return {"magnitude": Magnitude}


@hookimpl
def multibio_gates():
    return {"max-value": MaxValueGate}
