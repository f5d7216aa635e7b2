"""The detectors' acquisition rates on faces and irises, and their accept rates on other images.

    python benchmarks/acquisition.py MANIFEST... [--split test] [--faceless 1000] [--seed 0]

Columns whose names begin with `visible`, `thermal` or `iris` go to that detector, unfitted.
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path

import cv2
import numpy as np
import polars as pl
from numpy.random import Generator
from threadpoolctl import threadpool_limits

from multibio import Array, Failure, Preprocessor, Reason, Sample, read_image
from multibio.toolkit.images import grey, resize, to_float
from multibio_face.haar_cascade import find_cascade_file
from multibio_face.thermal import ThermalFace
from multibio_face.visible import VisibleFace
from multibio_iris.sheet import RubberSheet


class OpenCvFace(Preprocessor):
    """OpenCV's own evaluator of the same cascade, on a padded image and at its most lenient."""

    def process(self, image: Sample) -> Sample:
        pixels = cv2.convertScaleAbs(grey(image.data), alpha=255)
        side = min(pixels.shape)
        padded = np.pad(cv2.equalizeHist(pixels), side // 4, "edge")
        boxes = load_classifier().detectMultiScale(
            padded, scaleFactor=1.1, minNeighbors=1, minSize=(side // 4,) * 2
        )
        if not len(boxes):
            raise Failure(Reason.NOT_FOUND, "no face")
        return image.derive(pixels, method="opencv")


@cache
def load_classifier() -> cv2.CascadeClassifier:
    return cv2.CascadeClassifier(str(find_cascade_file()))


DETECTORS: dict[str, Preprocessor] = {
    "visible": VisibleFace(),
    "thermal": ThermalFace(),
    "iris": RubberSheet(),
}
PHOTO_FILE_NAMES = (
    *("brick.png", "cell.png", "chelsea.png", "clock_motion.png", "coffee.png", "coins.png"),
    *("color.png", "grass.png", "gravel.png", "hubble_deep_field.jpg", "ihc.png", "logo.png"),
    *("moon.png", "motorcycle_right.png", "page.png", "retina.jpg", "rocket.jpg", "text.png"),
)
"""The photographs without a person that come with scikit-image."""
IMAGE_SHAPES = ((192, 168), (112, 92), (128, 96), (227, 206), (240, 320))

type Shape = tuple[int, int]


@cache
def read_photo(name: str) -> Array:
    return read_image(Path(str(files("skimage") / "data" / name)))


def generate_photo_crop(rng: Generator, shape: Shape) -> Array:
    pixels = read_photo(PHOTO_FILE_NAMES[rng.integers(len(PHOTO_FILE_NAMES))])
    zoom = min(np.divide(pixels.shape[:2], shape)) * rng.uniform(0.15, 1)
    height, width = (int(side * zoom) for side in shape)
    y, x = rng.integers(np.subtract(pixels.shape[:2], (height, width)) + 1)
    crop = to_float(resize(pixels[y : y + height, x : x + width], shape))
    return crop[:, ::-1] if rng.random() < 0.5 else crop


def generate_dark_photo_crop(rng: Generator, shape: Shape) -> Array:
    crop = grey(np.ascontiguousarray(generate_photo_crop(rng, shape)))
    dimmed = crop * rng.uniform(0.03, 0.3)
    return dimmed + rng.normal(0, rng.uniform(0, 0.006), shape)


def generate_noise(rng: Generator, shape: Shape) -> Array:
    """From white to low-frequency noise, and from full contrast to that of a dark sensor."""
    white_noise = rng.normal(size=shape)
    field = cv2.GaussianBlur(white_noise, (0, 0), np.exp(rng.uniform(-1.5, 3)))
    return (field - field.min()) / np.ptp(field) * rng.choice([0.03, 0.3, 1])


def generate_gradient(rng: Generator, shape: Shape) -> Array:
    ramp = np.tensordot(rng.normal(size=2), np.indices(shape), 1)
    noise_sigma = rng.choice([0, 0.01])
    return (ramp - ramp.min()) / np.ptp(ramp) + rng.normal(0, noise_sigma, shape)


def generate_geometric_shape(rng: Generator, shape: Shape) -> Array:
    """A bright disc, oval or rectangle, somewhat shaded, blurred and noisy."""
    radius = min(shape) * rng.uniform(0.15, 0.5)
    y, x = (np.indices(shape) - np.reshape(shape, (2, 1, 1)) / 2) / radius
    y /= rng.uniform(1, 1.5)
    distance = np.hypot(x, y) if rng.random() < 0.7 else np.maximum(abs(x), abs(y))
    shading = 0.7 - rng.uniform(0, 0.2) * distance**2
    body = np.where(distance < 1, shading, 0)
    blurred = cv2.GaussianBlur(body, (0, 0), rng.uniform(0.3, 3))
    return blurred + rng.normal(0.1, rng.uniform(0, 0.03), shape)


FACELESS_GENERATORS: dict[str, Callable[[Generator, Shape], Array]] = {
    "photo crops": generate_photo_crop,
    "dark photo crops": generate_dark_photo_crop,
    "noise": generate_noise,
    "gradients": generate_gradient,
    "plain shapes": generate_geometric_shape,
}


def generate_faceless_images(kind: str, count: int, seed: int = 0) -> Iterator[Array]:
    """Yield 8-bit images. `kind` is a key of `FACELESS_GENERATORS`."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        shape = IMAGE_SHAPES[rng.integers(len(IMAGE_SHAPES))]
        pixels = FACELESS_GENERATORS[kind](rng, shape)
        yield np.round(np.clip(pixels, 0, 1) * 255).astype(np.uint8, order="C")


def list_image_paths(manifest_path: Path, split: str | None) -> dict[str, list[Path]]:
    """Return the distinct files of each column that has a detector."""
    table = pl.read_csv(manifest_path, infer_schema=False)
    if split and "split" in table:
        table = table.filter(split=split)
    return {
        column: sorted({manifest_path.parent / cell for cell in table[column] if cell})
        for column in table.columns
        if column.startswith(tuple(DETECTORS))
    }


def print_detection_rate(label: str, detector: Preprocessor, images: Iterable[Array]) -> None:
    """Print the accept rate, the CPU time per image, and the count of each detection method."""
    method_counts: Counter[str] = Counter()
    image_count = 0
    cpu_seconds = 0.0
    for pixels in images:
        start = time.process_time()
        with suppress(Failure):
            method = detector.process(Sample(pixels)).notes.get("method", "found")
            method_counts[method] += 1
        cpu_seconds += time.process_time() - start
        image_count += 1
    if not image_count:
        return
    accept_count = method_counts.total()
    rate = f"{accept_count:5} /{image_count:5} {accept_count / image_count:8.2%}"
    methods = ", ".join(f"{count} {method}" for method, count in method_counts.most_common())
    print(f"{label:40} {rate} {1000 * cpu_seconds / image_count:7.1f} ms  {methods}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("manifests", nargs="*", type=Path)
    parser.add_argument("--split", choices=("train", "test"), help="default: every row")
    parser.add_argument("--faceless", type=int, default=200, help="images of each kind")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--opencv", action="store_true", help="run only OpenCV's face detector")
    arguments = parser.parse_args()

    cv2.setNumThreads(1)
    threadpool_limits(1)
    detectors = {"visible": OpenCvFace()} if arguments.opencv else DETECTORS
    for modality, detector in detectors.items():
        print(f"\n{modality}: acquired")
        for manifest_path in arguments.manifests:
            for column, paths in list_image_paths(manifest_path, arguments.split).items():
                if column.startswith(modality):
                    label = f"  {manifest_path.name} {column}"
                    print_detection_rate(label, detector, map(read_image, paths))
        print(f"{modality}: faceless images accepted")
        for kind in FACELESS_GENERATORS:
            images = generate_faceless_images(kind, arguments.faceless, arguments.seed)
            print_detection_rate(f"  {kind}", detector, images)


if __name__ == "__main__":
    main()
