"""Release 1.0 of a third party's plugin. test_releases.py edits it into later releases."""

from pathlib import Path

import numpy as np

import multibio
from multibio import Evidence, Failure, Reason, hookimpl


class Trimmer(multibio.Preprocessor):
    """A detector that rejects noise: a recording must begin with the marker 7."""

    def process(self, image):
        if image.data[0] != 7:
            raise Failure(Reason.NOT_FOUND, "no marker")
        return image.derive(image.data[1:], gain=np.ones(1))


class Voice(multibio.Matcher):
    direction = "distance"
    version = "1"
    weights: Path = Path(__file__).with_name("weights.npy")

    def extract(self, image):
        bias = np.load(Path(__file__).with_name("bias.npy"))
        return np.tanh(np.load(self.weights) @ image.data / 9 + bias)

    def fit(self, examples):
        return {"spread": np.std(examples.items, axis=0)}

    def project(self, template):
        return template / self.state["spread"]

    def compare(self, reference, probe):
        return float(np.abs(reference - probe).sum())


class Pitch(multibio.Quality):
    def measure(self, image):
        return np.array([image.data.std() * float(image.meta["rate"]), image.data.max() / 100])


class Clipping(multibio.Gate):
    def veto(self, image):
        return "clipped" if image.data.mean() > 1.2 else None


class Squash(multibio.Normalizer):
    def normalize(self, trials):
        return np.arcsinh(trials.score(0))


class Blend(multibio.BeliefFuser):
    version = "1"  # of the fuser

    def fuse(self, trials):
        return np.nansum(trials.scores * [0.7, 0.3], axis=1)


class Switch(multibio.Selector):
    def select(self, trials):
        branch = (trials.qualities()[1][:, 0] > 8000).astype(int)
        return Evidence(trials.scores[np.arange(len(trials)), branch], {"branch": branch})


@hookimpl
def multibio_preprocessors():
    return {"trimmer": Trimmer}


@hookimpl
def multibio_matchers():
    return {"voice": Voice}


@hookimpl
def multibio_qualities():
    return {"pitch": Pitch}


@hookimpl
def multibio_gates():
    return {"clipping": Clipping}


@hookimpl
def multibio_normalizers():
    return {"squash": Squash}


@hookimpl
def multibio_belief_fusers():
    return {"blend": Blend}


@hookimpl
def multibio_selectors():
    return {"switch": Switch}
