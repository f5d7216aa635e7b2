"""The 2ν-SVM of `multibio.toolkit.svm`, as a scikit-learn classifier."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from multibio import Array
from multibio.toolkit.svm import fit_two_nu_svm


class BinaryClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Two classes, of which the later in sorted order is the positive one.

    After `fit`, a subclass has a `machine_`, whose `decide` returns the decision values.
    """

    def decision_function(self, X: Any) -> Array:  # noqa: N803 (scikit-learn's name)
        check_is_fitted(self)
        return self.machine_.decide(validate_data(self, X, reset=False, dtype=float))

    def predict(self, X: Any) -> Array:  # noqa: N803 (scikit-learn's name)
        positive = self.decision_function(X) > 0
        return self.classes_[positive.astype(int)]

    def _validate_training_data(self, features: Any, labels: Any) -> tuple[Array, Array]:
        """Set `classes_`. Return the features as floats, and whether each label is positive."""
        features, labels = validate_data(self, features, labels, dtype=float)
        check_classification_targets(labels)
        self.classes_, class_indices = np.unique(labels, return_inverse=True)
        class_count = len(self.classes_)
        if class_count != 2:
            noun = "class" if class_count == 1 else "classes"
            raise ValueError(
                f"Only binary classification is supported. y has {class_count} {noun}."
            )
        return features, class_indices == 1

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


class TwoNuSVC(BinaryClassifier):
    """A 2ν-SVM with an RBF kernel.

    ν₊ and ν₋ bound each class's fraction of margin errors from above, and its fraction of support
    vectors from below.
    """

    def __init__(self, nu_plus: float = 0.5, nu_minus: float = 0.5, gamma: float = 4.0) -> None:
        self.nu_plus = nu_plus
        self.nu_minus = nu_minus
        self.gamma = gamma

    def fit(self, X: Any, y: Any) -> Self:  # noqa: N803 (scikit-learn's name)
        if not (0 < self.nu_plus < 1 and 0 < self.nu_minus < 1):
            raise ValueError(
                f"nu_plus={self.nu_plus} and nu_minus={self.nu_minus} must lie between 0 and 1"
            )
        features, positive = self._validate_training_data(X, y)
        nu = self.nu_plus, self.nu_minus
        self.machine_ = fit_two_nu_svm(features, positive, nu, self.gamma)
        return self
