"""The default pooler's mathematics and its choice of frames."""

from itertools import combinations, permutations

import cv2
import numpy as np
import pytest

from multibio import Sample
from multibio_attempts.pooler import LikelihoodPooler


def enumerate_assignments(ratios, max_size):
    """The mean over sizes of the mean product over assignments, by brute force."""
    means = []
    for size in range(1, max_size + 1):
        products = [
            np.prod(ratios[list(references), list(instances)])
            for references in combinations(range(ratios.shape[0]), size)
            for instances in permutations(range(ratios.shape[1]), size)
        ]
        if valid_products := [value for value in products if not np.isnan(value)]:
            means.append(np.mean(valid_products))
    return np.log(np.mean(means)) if means else np.nan


@pytest.mark.parametrize("seed", range(20))
def test_pool_equals_the_enumeration_of_assignments(seed):
    rng = np.random.default_rng(seed)
    reference_count, instance_count, max_size = rng.integers(1, 5, 3)
    llrs = rng.normal(0, 4, (reference_count, instance_count))
    llrs[rng.random(llrs.shape) < 0.3] = np.nan
    (pooled,) = LikelihoodPooler().pool(llrs[None], np.arange(instance_count)[None], max_size)
    np.testing.assert_allclose(pooled, enumerate_assignments(np.exp(llrs), max_size))


def test_frames_of_one_instance_are_averaged_and_never_multiplied():
    llrs = np.log([[[2.0, 4.0, np.nan], [6.0, 8.0, np.nan]]])
    assert LikelihoodPooler().pool(llrs, np.zeros((1, 3), int), 10) == pytest.approx(np.log(5))


@pytest.mark.parametrize("correlation", [0, 0.5, 1])
def test_pooled_frames_hold_the_threshold_of_one(correlation):
    rng = np.random.default_rng(0)
    shared, own = rng.normal(size=(50_000, 1, 1)), rng.normal(size=(50_000, 1, 4))
    separation = 4
    deviates = np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own
    llrs = separation * deviates - separation**2 / 2
    pooled = LikelihoodPooler().pool(llrs, np.zeros((len(llrs), 4), int), 1)
    assert np.mean(pooled >= np.quantile(llrs, 0.999)) <= 0.0018


def test_quality_falls_with_blur_and_with_darkness(create_texture):
    image = 255 * create_texture()
    images = [image, cv2.GaussianBlur(image, (0, 0), 2), image / 5]
    sharp, blurred, dark = (LikelihoodPooler().measure(Sample(pixels)) for pixels in images)
    assert sharp > 2 * max(blurred, dark)


def test_rank_spreads_over_the_clip_and_skips_poor_segments():
    qualities = np.array([9, 10, 9.5, 6, 7, 6, 1, 2, 1])
    assert LikelihoodPooler().rank(qualities, 3)[:3].tolist() == [1, 4, 2]
