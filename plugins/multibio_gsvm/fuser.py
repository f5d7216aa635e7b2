"""2ν-GSVM image fusion: Singh, Vatsa and Noore (2008), section 3.2.

One classifier per spectrum labels each window Good or Bad. Where only one spectrum is Good, it gets
the larger weight. `window_classifier` has the default method, and `single_feature` the paper's.

The default method's state holds each spectrum's `WindowClassifier` under the key "judges".
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from multibio import Array, Examples, Sample, State, TrainingError
from multibio.toolkit.fusion import WaveletFuser
from multibio.toolkit.images import resize
from multibio.toolkit.subsets import subsample_array, subsample_by_subject
from multibio_gsvm import single_feature
from multibio_gsvm.degradation import generate_variants
from multibio_gsvm.labels import (
    compute_degradation_labels,
    compute_identity_labels,
    read_manifest_labels,
)
from multibio_gsvm.machine import GranularMachine
from multibio_gsvm.window_classifier import (
    WindowClassifier,
    compute_first_weight,
    fit_move,
    fit_window_classifier,
)
from multibio_gsvm.windows import WINDOW_COUNT, standardize_image

MAX_TRAINING_SAMPLES = {"subbands": 64, "activity": 96}
"""For each value of `features`."""
SAMPLES_PER_SUBJECT = {"subbands": 3, "activity": 6}
"""About how many of those come from each selected subject."""
SPECTRA = (0, 1)

type Items = Sequence[tuple[Sample, ...]]


class GsvmFuser(WaveletFuser):
    """Wavelet fusion whose local weights come from a 2ν-GSVM's classification of each window.

    It fuses its first two inputs. A third and a fourth are the same two before their lighting was
    normalised, and are classified instead of them.
    """

    arity = (2, 4)

    features: Literal["subbands", "activity"] = "subbands"
    """A window's features: its activities across the subbands, or the paper's one activity."""
    move: float | None = Field(None, ge=0, le=1)
    """How far a weight goes from ½ towards the only Good spectrum; fitted if unset."""
    gamma: float = Field(4.0, gt=0)
    """The RBF kernel's γ."""
    granules: tuple[Annotated[int, Field(ge=1)], ...] = Field((2, 3, 5), min_length=1)
    """The numbers of granules to try."""
    labels: tuple[str, str] | None = None
    """Two manifest columns that label each image good or bad. By default, degraded copies of the
    training images give the labels, or for `activity` the identities."""
    training_windows: int = Field(1500, ge=10)
    """How many windows each classifier is trained on."""
    window: int = Field(8, ge=2)
    """For `activity`, the side of a window in coefficients."""
    certainty: float | None = Field(1.0, ge=0)
    """For `activity`, the standard errors by which a classifier must beat the majority class."""

    @property
    def supervised(self) -> bool:  # type: ignore[override]
        """By default the identities select only among five moves, which needs no cross-fitting."""
        return self.features == "activity"

    def fit(self, examples: Examples[tuple[Sample, ...]]) -> State:
        indices = subsample_by_subject(
            MAX_TRAINING_SAMPLES[self.features],
            examples.subjects,
            SAMPLES_PER_SUBJECT[self.features],
        )
        items = [examples.items[index] for index in indices]
        subjects = examples.subjects[indices]
        if self.features == "activity":
            return self._fit_single_feature(items, subjects)
        return self._fit_window_classifiers(items, subjects)

    def weights(self, images: Sequence[Sample], bands: list[Array]) -> list[Array]:
        if self._has_single_feature_state:
            return single_feature.compute_band_weights(self.state, bands, self.window)
        degradation = [
            classifier.predict_degradation(_prepare_classifier_input(images, spectrum))
            for spectrum, classifier in enumerate(self._window_classifiers)
        ]
        window_weights = compute_first_weight(np.array(degradation), self.state["move"])
        return [resize(window_weights, band.shape[-2:])[None] for band in bands]

    def illustrate(self, output: Sample, *images: Sample) -> Mapping[str, Array]:
        """The fused image, and the first image's mean weight over subbands: white 1, black 0."""
        weight_maps = []
        for band_weights in self.weights(images, self.decompose(images)):
            weight_maps += [resize(subband, output.data.shape) for subband in band_weights]
        mean_weights = np.mean(weight_maps, axis=0)
        return {"": output.data, "weights": np.rint(255 * mean_weights).astype(np.uint8)}

    def describe(self) -> Mapping[str, Any]:
        first, second = self.state["classifiers"]
        description = {"first": first, "second": second}
        if self._has_single_feature_state:
            is_good = self.state["verdicts"]
            is_average = is_good.all() or not is_good.any()
        else:
            description["move"] = self.state["move"]
            is_always_good = first["good_share"] == second["good_share"] == 1
            is_average = is_always_good or self.state["move"] == 0
        if is_average:
            description["note"] = "all weights are 0.5: this is the plain average"
        return description

    @property
    def _has_single_feature_state(self) -> bool:
        """The state tells the method, since a stored model need not have `features`."""
        return "verdicts" in self.state

    @cached_property
    def _window_classifiers(self) -> list[WindowClassifier]:
        return [
            WindowClassifier(median_features, GranularMachine.from_stored(machine))
            for median_features, machine in self.state["judges"]
        ]

    def _fit_window_classifiers(self, items: Items, subjects: Array) -> State:
        variants_by_spectrum = []
        classifiers = []
        summaries = []
        for spectrum in SPECTRA:
            images = [_prepare_classifier_input(item, spectrum) for item in items]
            variants = generate_variants(images, seed=spectrum)
            variants_by_spectrum.append(variants)
            if self.labels:
                variants = variants[:, :1]  # the manifest labels only the originals
                image_labels = _read_spectrum_labels(items, spectrum, self.labels)
                labels = image_labels[:, None, None].repeat(WINDOW_COUNT, axis=2)
            else:
                labels = compute_degradation_labels(variants)
            classifier, summary = fit_window_classifier(
                variants, labels, subjects, self._train_machine
            )
            classifiers.append(classifier)
            summaries.append(summary)

        move = self.move
        if move is None:
            move = fit_move(variants_by_spectrum, classifiers, subjects)
        return {"judges": classifiers, "move": move, "classifiers": summaries}

    def _fit_single_feature(self, items: Items, subjects: Array) -> State:
        bands_by_item = [self.decompose(item) for item in items]
        bands = [np.stack(band) for band in zip(*bands_by_item, strict=True)]
        if self.labels:
            image_labels = [
                _read_spectrum_labels(items, spectrum, self.labels) for spectrum in SPECTRA
            ]
            labels = np.array(image_labels)[..., None]
        else:
            band_labels = [compute_identity_labels(band, subjects, self.window) for band in bands]
            labels = single_feature.flatten_by_spectrum(band_labels)
        return single_feature.fit_state(
            bands, labels, self.window, self._train_machine, self.certainty
        )

    def _train_machine(
        self, features: Array, is_good: Array
    ) -> tuple[GranularMachine, dict[str, Any]]:
        """Train a 2ν-GSVM on up to `training_windows` windows. It also returns a summary."""
        from multibio_gsvm.granular import GranularSVC  # only training needs scikit-learn

        if not len(is_good):
            raise TrainingError("no training image has a label")
        indices = subsample_array(self.training_windows, np.arange(len(is_good)))
        features, is_good = features[indices], is_good[indices]
        summary = {"windows": len(is_good), "good_share": round(float(is_good.mean()), 3)}
        if is_good.all() or not is_good.any():
            machine = GranularMachine.from_constant(1 if is_good[0] else -1, features.shape[1])
            return machine, summary | {"validation_accuracy": 1.0}

        model = GranularSVC(self.granules, gamma=self.gamma).fit(features, is_good)
        nus = [granule.machine.nu for granule in model.granules_]
        return model.machine_, summary | {
            "validation_accuracy": round(model.validation_accuracy_, 3),
            "nu_by_granule": [None if nu is None else np.round(nu, 3).tolist() for nu in nus],
            "compound_margin": float(f"{model.compound_margin_:.3g}"),
        }


def _prepare_classifier_input(images: Sequence[Sample], spectrum: int) -> Array:
    """The spectrum's image before lighting normalisation if that is an input, else after it."""
    unnormalized_index = len(SPECTRA) + spectrum
    index = unnormalized_index if unnormalized_index < len(images) else spectrum
    return standardize_image(images[index].data)


def _read_spectrum_labels(items: Items, spectrum: int, columns: tuple[str, str]) -> Array:
    return read_manifest_labels([item[spectrum] for item in items], columns[spectrum])
