"""Train the guards' artefact network on the training subjects of public face data sets.

    python benchmarks/artefact_network.py DATA [--output FILE] [--steps COUNT]

It needs PyTorch, which multibio itself does not, and takes about 10 minutes on one core.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import random_artefacts
import torch
from numpy.random import Generator
from random_artefacts import draw_log_uniform
from torch import Tensor, nn

from multibio import Array, Failure, Manifest, Sample, read_image
from multibio_face.thermal import ThermalFace
from multibio_face.visible import VisibleFace
from multibio_guards.artefact_network import (
    ARTEFACT_CLASSES,
    EMBEDDING_LENGTH,
    INPUT_SHAPE,
    NETWORK_PATH,
    create_network_input,
)


class ImageSource(NamedTuple):
    manifest: str
    column: str
    max_image_count: int
    probability: float


SOURCES = (
    ImageSource("orl", "visible", 200, 0.10),
    ImageSource("yaleb", "visible", 1100, 0.27),
    ImageSource("lfw", "visible", 400, 0.14),
    ImageSource("london", "visible", 110, 0.06),
    ImageSource("cfp", "visible", 300, 0.08),
    ImageSource("puj", "thermal", 100, 0.16),
    ImageSource("puj", "thermal_lowres", 100, 0.07),
    ImageSource("chimeric", "thermal", 100, 0.12),
)
CLASS_SAMPLING = {
    "gain field": (random_artefacts.draw_gain_field, 0.30),
    "occlusion": (random_artefacts.draw_occlusion, 0.10),
    "strokes": (random_artefacts.draw_strokes, 0.07),
    "grating": (random_artefacts.draw_grating, 0.03),
    "blur": (random_artefacts.draw_blur, 0.03),
    "compression": (random_artefacts.draw_compression, 0.04),
    "tone curve": (random_artefacts.draw_tone_curve, 0.04),
    "rotation": (random_artefacts.draw_rotation, 0.06),
}
"""Each artefact class's generator and probability. The remaining examples are clean."""
STEP_COUNT = 7000
BATCH_SIZE = 32
PEAK_LEARNING_RATE = 6e-3
WEIGHT_DECAY = 0.05


def create_convolution(input_count: int, output_count: int, size: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(input_count, output_count, size, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(output_count), nn.ReLU(inplace=True))


class ArtefactNetwork(nn.Module):
    """Five convolutions, global mean and maximum pooling, and a linear classifier."""

    def __init__(self) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            nn.PixelUnshuffle(2),
            create_convolution(8, 24, 4, 2),
            create_convolution(24, 32, 3, 2),
            create_convolution(32, 32, 3, 1),
            create_convolution(32, 48, 3, 2),
            create_convolution(48, EMBEDDING_LENGTH // 2, 3, 1),
        )
        self.classifier = nn.Linear(EMBEDDING_LENGTH, len(ARTEFACT_CLASSES))

    def forward(self, images: Tensor) -> Tensor:
        """Return each class's log-odds against a clean image, followed by the embedding."""
        maps = self.convolutions(images)
        embedding = torch.cat([maps.mean((2, 3)), maps.amax((2, 3))], dim=1)
        return torch.cat([self.classifier(embedding), embedding], dim=1)


def load_crops(data_directory: Path, source: ImageSource) -> list[Array]:
    """Return the face crops of the source's training subjects, without failures to acquire."""
    table = Manifest.read(data_directory / f"{source.manifest}.csv").table.filter(split="train")
    paths = table[source.column].unique(maintain_order=True)
    paths = paths.sample(min(source.max_image_count, len(paths)), seed=0)
    is_visible = source.column == "visible"
    detector = VisibleFace(framing="tight") if is_visible else ThermalFace(margin=0.4)
    crops = []
    for path in paths:
        try:
            crops.append(detector.process(Sample(read_image(data_directory / path))).data)
        except Failure:
            continue
    return crops


def jitter_geometry(pixels: Array, rng: Generator, max_degrees: float) -> Array:
    size = INPUT_SHAPE[::-1]
    centre = (rng.uniform(0.3, 0.7, 2) * size).tolist()
    degrees, scale = rng.uniform(-max_degrees, max_degrees), rng.uniform(1, 1 + max_degrees / 20)
    matrix = cv2.getRotationMatrix2D(centre, degrees, scale)
    return cv2.warpAffine(
        pixels, matrix, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
    )


def augment_crop(pixels: Array, rng: Generator) -> Array:
    """Vary what differs among clean cameras and scenes, so that the network ignores it."""
    pixels = pixels / pixels.max()
    if rng.random() < 0.5:
        pixels = pixels[:, ::-1].copy()
    if rng.random() < 0.7:
        pixels = jitter_geometry(pixels, rng, max_degrees=4)
    pixels = pixels.clip(0, 1) ** draw_log_uniform(rng, 0.65, 1.5)
    if rng.random() < 0.1:
        pixels = random_artefacts.draw_shadow(rng)(pixels)
    if rng.random() < 0.3:
        pixels = pixels + rng.uniform(-1, 1) * (cv2.GaussianBlur(pixels, (0, 0), 1) - pixels)
    if rng.random() < 0.3:
        noise = rng.standard_normal(pixels.shape, np.float32)
        pixels = pixels + rng.uniform(0, 0.025) * pixels.mean() * noise
    return pixels


def create_example(crop: Array, label: int, rng: Generator) -> Array:
    """Return a network input. Label 0 is clean, and the rest follow `ARTEFACT_CLASSES`."""
    pixels = augment_crop(crop, rng)
    if label:
        draw_degradation, _ = CLASS_SAMPLING[ARTEFACT_CLASSES[label - 1]]
        pixels = draw_degradation(rng)(pixels.clip(0, 1))
    if rng.random() < 0.5:
        pixels = pixels.clip(0, 1)
    if rng.random() < 0.4:  # A detector resamples an image after the artefact has formed.
        pixels = jitter_geometry(pixels, rng, max_degrees=2)
    return create_network_input(pixels.astype(np.float32))


def create_batch(crops_by_source: list[list[Array]], rng: Generator) -> tuple[Tensor, Tensor]:
    probabilities = [CLASS_SAMPLING[name][1] for name in ARTEFACT_CLASSES]
    probabilities.insert(0, 1 - sum(probabilities))
    labels = rng.choice(len(probabilities), BATCH_SIZE, p=probabilities)
    source_indices = rng.choice(
        len(SOURCES), BATCH_SIZE, p=[source.probability for source in SOURCES]
    )
    examples = []
    for label, source_index in zip(labels, source_indices, strict=True):
        crops = crops_by_source[source_index]
        examples.append(create_example(crops[rng.integers(len(crops))], label, rng))
    images = torch.from_numpy(np.array(examples)).contiguous(memory_format=torch.channels_last)
    return images, torch.from_numpy(labels)


def train_network(crops_by_source: list[list[Array]], step_count: int) -> nn.Module:
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    network = ArtefactNetwork().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, PEAK_LEARNING_RATE, total_steps=step_count, pct_start=0.1
    )
    losses = []
    for step in range(1, step_count + 1):
        images, labels = create_batch(crops_by_source, rng)
        log_odds = network(images)[:, : len(ARTEFACT_CLASSES)]
        loss = nn.functional.cross_entropy(nn.functional.pad(log_odds, (1, 0)), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
        if step % 500 == 0:
            print(f"step {step}: cross-entropy {np.mean(losses[-500:]):.3f}", flush=True)
    return network.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--output", type=Path, default=NETWORK_PATH)
    parser.add_argument("--steps", type=int, default=STEP_COUNT)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    crops_by_source = [load_crops(arguments.data_directory, source) for source in SOURCES]
    network = train_network(crops_by_source, arguments.steps)
    example = torch.zeros(1, 2, *INPUT_SHAPE)
    torch.onnx.export(network, (example,), arguments.output, input_names=["image"], dynamo=False)


if __name__ == "__main__":
    main()
