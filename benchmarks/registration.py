"""The success rate of registration on true visible and thermal pairs.

Each visible image is warped by a seeded rotation within ±10°, a scale within ±8% and a shift
within ±5% of its width, then registered to its thermal image. It succeeds, or *lands*, if the
four points at 30% and 70% of the width and height are, on average, within 3% of the width of their
positions under the pair's own alignment.

    python benchmarks/registration.py MANIFEST
"""

# mypy: allow-untyped-calls

import argparse
import csv
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import SimpleITK as sitk  # noqa: N813 (the library's own convention)

from multibio import Array, Failure, Sample, read_image
from multibio.toolkit.images import grey, resize, scaling
from multibio_nmi.registrar import Nmi

type Method = Callable[[Sample, Sample], Array]
"""From a moving and a fixed image to the 2x3 map from the fixed one's coordinates."""

BORDER_MODES = {"black": cv2.BORDER_CONSTANT, "replicate": cv2.BORDER_REPLICATE}
MAX_ERROR_WIDTH_FRACTION = 0.03
RESAMPLE_COUNT = 2000


class MisalignedPair(NamedTuple):
    moving: Sample
    fixed: Sample
    true_matrix: Array


def read_pairs(manifest: Path) -> Iterator[tuple[Array, Array]]:
    with manifest.open(newline="") as file:
        for row in csv.DictReader(file):
            visible = read_image(manifest.parent / row["visible"])
            thermal = read_image(manifest.parent / row["thermal"])
            yield visible, thermal


def create_misaligned_pair(
    visible: Array, thermal: Array, border_mode: int, rng: np.random.Generator
) -> MisalignedPair:
    height, width = visible.shape[:2]
    centre = (width - 1) / 2, (height - 1) / 2
    matrix = cv2.getRotationMatrix2D(centre, rng.uniform(-10, 10), rng.uniform(0.92, 1.08))
    matrix[:, 2] += rng.uniform(-0.05, 0.05, 2) * width
    warped = cv2.warpAffine(visible, matrix, (width, height), borderMode=border_mode)
    return MisalignedPair(
        Sample(warped), Sample(thermal), matrix @ scaling(thermal.shape, visible.shape)
    )


def is_registered(method: Method, pair: MisalignedPair) -> bool:
    try:
        matrix = method(pair.moving, pair.fixed)
    except Failure:
        return False
    height, width = pair.fixed.data.shape[:2]
    points = np.array([[x * width, y * height, 1] for x in (0.3, 0.7) for y in (0.3, 0.7)])
    error = np.linalg.norm(points @ (matrix - pair.true_matrix).T, axis=1).mean()
    return bool(error <= MAX_ERROR_WIDTH_FRACTION * pair.moving.data.shape[1])


def register_by_scaling(moving: Sample, fixed: Sample) -> Array:
    return scaling(fixed.data.shape, moving.data.shape)[:2]


def register_with_simple_itk(moving: Sample, fixed: Sample) -> Array:
    """Mattes mutual information, affine, three levels, untuned, on one thread."""
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    target = sitk.GetImageFromArray(grey(fixed.data))
    source = sitk.GetImageFromArray(resize(grey(moving.data), fixed.data.shape))
    transform = sitk.AffineTransform(2)
    transform.SetCenter([(side - 1) / 2 for side in target.GetSize()])
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsMattesMutualInformation(32)
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(1.0, 1e-3, 200)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetShrinkFactorsPerLevel([4, 2, 1])
    method.SetSmoothingSigmasPerLevel([2, 1, 0])
    method.SetInitialTransform(transform, inPlace=True)
    try:
        method.Execute(target, source)
    except RuntimeError:  # the images no longer overlap
        return register_by_scaling(moving, fixed)
    linear = np.reshape(transform.GetMatrix(), (2, 2))
    matrix = np.eye(3)
    matrix[:2] = np.column_stack([linear, transform.TransformPoint((0, 0))])
    return register_by_scaling(moving, fixed) @ matrix


def bootstrap_success_rate(is_success: Array) -> Array:
    """Return a 95% interval. It resamples image pairs, since the warps of one are correlated."""
    pair_rates = is_success.mean(axis=1)
    resampled = np.random.default_rng(0).choice(pair_rates, (RESAMPLE_COUNT, len(pair_rates)))
    return np.quantile(resampled.mean(axis=1), [0.025, 0.975])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("manifest", type=Path, help="a CSV with visible and thermal columns")
    parser.add_argument("--warps", type=int, default=4, help="warps per pair")
    parser.add_argument("--border", choices=BORDER_MODES, default="replicate", help="a warp's fill")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    rng = np.random.default_rng(arguments.seed)
    warps_by_image = [
        [
            create_misaligned_pair(visible, thermal, BORDER_MODES[arguments.border], rng)
            for _ in range(arguments.warps)
        ]
        for visible, thermal in read_pairs(arguments.manifest)
    ]
    methods: dict[str, Method] = {
        "doing nothing": register_by_scaling,
        "SimpleITK": register_with_simple_itk,
        "nmi, the paper's": Nmi(edges=0, reach=None).register,
        "nmi, default": Nmi().register,
    }
    print(f"{len(warps_by_image)} pairs x {arguments.warps} warps")
    print(f"{'method':<18}{'lands':>6}{'95% interval':>15}")
    for name, method in methods.items():
        is_success = np.array(
            [[is_registered(method, pair) for pair in warps] for warps in warps_by_image]
        )
        low, high = bootstrap_success_rate(is_success)
        print(f"{name:<18}{is_success.mean():>6.0%}{f'{low:.0%} to {high:.0%}':>15}")


if __name__ == "__main__":
    main()
