"""Face embeddings from the networks SFace and dlib's ResNet."""

from typing import ClassVar

import numpy as np

from multibio import Array, Examples, Sample, State, Templates
from multibio.toolkit.cosine import UnitMatcher
from multibio.toolkit.images import resize
from multibio.toolkit.inference import run_in_batches
from multibio.toolkit.whitening import whiten_vector
from multibio_deep import sessions, tones
from multibio_deep.crops import ARCFACE_SIDE_PIXELS, DLIB_CHIP_SIDE_PIXELS

DLIB_MEAN_COLOUR = np.array([122.782, 117.001, 104.298], np.float32)
PRIOR_SUBJECT_COUNT = 12
"""The mean of n subjects is scaled by n / (n + this), since the mean of a few is dominated by their
identities. It is the between-subject variance, 0.9, over the true mean's squared length, 0.08."""
SHRUNK_DIRECTION_COUNT = 16
"""Only the directions of largest within-subject variance are shrunk. Full whitening raised the
error rates, since the network's own training leaves little for it to gain."""
SHRINKAGE_EXPONENT = 1.5
"""Those directions are scaled by their inverse variance to this power."""
PRIOR_SCATTER = 0.5
"""Added to the within-subject scatter in every direction. It is that of about 200 samples."""


class NetworkMatcher(UnitMatcher):
    """The cosine between one network's embeddings of two aligned crops."""

    takes: ClassVar[str | None] = "image"
    network: ClassVar[str]
    """A key of `weights.WEIGHT_FILES`."""
    input_side_pixels: ClassVar[int]
    face_region: ClassVar[tuple[slice, slice]]
    """The part of a crop whose exposure is measured."""

    mirror: bool = True
    """Whether to average the embedding with that of the mirror image, at twice the cost."""
    relight: bool = True
    """Whether to correct underexposure and deep shadows first."""

    def prepare(self) -> None:
        sessions.get_session(self.network)

    def extract_batch(self, images: list[Sample]) -> list[Array]:
        input_shape = (self.input_side_pixels, self.input_side_pixels)
        crops = []
        for image in images:
            crop = resize(tones.validate_pixels(image.data), input_shape)
            if self.relight:
                crop = tones.relight_face(crop, crop[self.face_region])
            crop = tones.to_rgb_bytes(crop)
            crops += [crop, crop[:, ::-1]] if self.mirror else [crop]
        embeddings_by_face = np.split(self.embed_crops(np.array(crops)), len(images))
        return [_normalize_length(embeddings.sum(axis=0)) for embeddings in embeddings_by_face]

    def embed_crops(self, crops: Array) -> Array:
        """Return the network's output for each 8-bit RGB crop."""
        batch = np.ascontiguousarray(crops.transpose(0, 3, 1, 2), np.float32)
        return run_in_batches(sessions.get_session(self.network), batch)


class DlibResnet(NetworkMatcher):
    """The cosine between embeddings of two `dlib-chip` crops, by dlib's residual network."""

    network = "resnet"
    input_side_pixels = DLIB_CHIP_SIDE_PIXELS
    face_region = np.s_[30:120, 35:115]

    def embed_crops(self, crops: Array) -> Array:
        return super().embed_crops((crops - DLIB_MEAN_COLOUR) / 256)


class SFace(NetworkMatcher):
    """The cosine between embeddings of two `arcface-crop` crops, by SFace (Zhong et al. 2021)."""

    network = "sface"
    input_side_pixels = ARCFACE_SIDE_PIXELS
    face_region = np.s_[35:105, 25:87]

    whiten: bool = True
    """Whether to subtract the training embeddings' mean, and to shrink the directions of largest
    within-subject variance. If false, it learns nothing."""

    @property
    def learns(self) -> bool:
        return self.whiten

    def fit(self, examples: Examples[Array]) -> State:
        embeddings = np.array(examples.items, float)
        subject_ids, subject_indices = np.unique(examples.subjects, return_inverse=True)
        subject_means = np.zeros((len(subject_ids), embeddings.shape[1]))
        np.add.at(subject_means, subject_indices, embeddings)
        subject_means /= np.bincount(subject_indices)[:, None]

        residuals = embeddings - subject_means[subject_indices]
        variances, directions = np.linalg.eigh(residuals.T @ residuals)
        variances += PRIOR_SCATTER
        shrunk_variances = variances[-SHRUNK_DIRECTION_COUNT:]
        largest_unshrunk_variance = variances[-SHRUNK_DIRECTION_COUNT - 1]
        gains = (largest_unshrunk_variance / shrunk_variances) ** SHRINKAGE_EXPONENT
        centre = subject_means.sum(axis=0) / (len(subject_ids) + PRIOR_SUBJECT_COUNT)
        return {
            "centre": centre.astype(np.float32),
            "axes": directions[:, -SHRUNK_DIRECTION_COUNT:].T.astype(np.float32),
            "shrinkage": (1 - gains).astype(np.float32),
        }

    def project(self, template: Array) -> Array:
        if not self.whiten:
            return template
        state = self.state
        return whiten_vector(template, state["centre"], state["axes"], state["shrinkage"])

    def pool(self, templates: Templates, weights: Array) -> Array:
        return _normalize_length(weights @ np.asarray(templates)).astype(np.float32)


def _normalize_length(vector: Array) -> Array:
    return vector / np.linalg.norm(vector)
