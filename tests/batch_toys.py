"""A plugin whose components have only batch methods, and record their calls."""

import logging

import numpy as np

from multibio import Failure, Gate, Guard, Matcher, Preprocessor, Quality, Reason, hookimpl
from multibio.toolkit.inference import get_device


def record_call(name, images):
    """Use the log, since a Dask worker in this process loads its own copy of the module."""
    logging.getLogger("batch_toys").warning("%s of %d on %s", name, len(images), get_device())


class Double(Preprocessor):
    """Doubles the values, and returns a failure for a constant sample."""

    def process_batch(self, images):
        record_call("preprocessor", images)
        failure = Failure(Reason.NO_SIGNAL, "constant")
        return [image.derive(2 * image.data) if np.ptp(image.data) else failure for image in images]


class Norm(Quality):
    """The sample's length."""

    def measure_batch(self, images):
        record_call("quality", images)
        return np.array([np.linalg.norm(image.data) for image in images])


class Limit(Gate):
    """Vetoes a sample with a value above 100."""

    def veto_batch(self, images):
        record_call("gate", images)
        return ["too large" if image.data.max() > 100 else None for image in images]


class Distance(Matcher):
    """The Euclidean distance. It raises for a whole batch if one sample has another length."""

    direction = "distance"

    def extract_batch(self, images):
        record_call("matcher", images)
        vectors = np.stack([image.data for image in images])
        if vectors.shape[1] != 8:
            raise Failure(Reason.UNREADABLE, "not 8 values")
        return vectors

    def compare(self, reference, probe):
        return np.linalg.norm(reference - probe)


class Permissive(Guard):
    """Perturbs samples in training, and withholds nothing."""

    def extract_batch(self, images):
        record_call("guard", images)
        return [image.data.ravel()[:2] for image in images]

    def fit(self, examples):
        perturbed = examples.perturb(lambda image: image.derive(image.data + 1), 32)
        return {"count": len(perturbed.items)}

    def measure(self, trials):
        return np.zeros(len(trials)), 1


@hookimpl
def multibio_preprocessors():
    return {"batch-double": Double}


@hookimpl
def multibio_qualities():
    return {"batch-norm": Norm}


@hookimpl
def multibio_gates():
    return {"batch-limit": Limit}


@hookimpl
def multibio_matchers():
    return {"batch-distance": Distance}


@hookimpl
def multibio_guards():
    return {"batch-permissive": Permissive}
