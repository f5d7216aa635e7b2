"""Synthetic images of fists with veins, for the demo and the conformance checks."""

from pathlib import Path

import cv2
import numpy as np
import polars as pl

from multibio import Array

SUBJECT_COUNT = 16
CAPTURES_PER_SUBJECT = 3
IMAGE_SIDE_PIXELS = 160
LEFT_FIST_OUTLINE = np.array([[56, -40], [110, -40], [122, 126], [70, 134], [38, 126]])
VEIN_COUNT = 5


def generate_hands(directory: Path, seed: int) -> Path:
    """Write both hands of each subject, and return the path of their manifest."""
    rng = np.random.default_rng(seed)
    directory.mkdir(parents=True, exist_ok=True)
    columns = {"subject": np.arange(SUBJECT_COUNT).repeat(CAPTURES_PER_SUBJECT)}
    for side in ("left", "right"):
        hands = [draw_hand(rng, side) for _ in range(SUBJECT_COUNT)]
        columns[side] = []
        for row, subject in enumerate(columns["subject"]):
            file_name = f"hands-{seed}-{row}-{side}.png"
            cv2.imwrite(directory / file_name, simulate_capture(rng, hands[subject]))
            columns[side].append(file_name)
    manifest_path = directory / f"hands-{seed}.csv"
    pl.DataFrame(columns).write_csv(manifest_path)
    return manifest_path


def draw_hand(rng: np.random.Generator, side: str) -> Array:
    """Draw dark random walks on a bright outline, which is the same for every subject."""
    skin = np.full((IMAGE_SIDE_PIXELS, IMAGE_SIDE_PIXELS), 190, np.float32)
    y = np.linspace(0, 120, 7)
    for start_x in rng.uniform(50, 110, VEIN_COUNT):
        x = start_x + rng.normal(0, 6, len(y)).cumsum()
        cv2.polylines(skin, [np.column_stack([x, y]).astype(np.int32)], False, 150, 2)
    mask = cv2.fillPoly(np.zeros_like(skin), [LEFT_FIST_OUTLINE], 1)
    hand = cv2.GaussianBlur(skin * mask, (0, 0), 1.2)
    return hand if side == "left" else np.fliplr(hand)


def simulate_capture(rng: np.random.Generator, hand: Array) -> Array:
    """Apply a random pose, exposure and sensor noise."""
    centre = (IMAGE_SIDE_PIXELS / 2, IMAGE_SIDE_PIXELS / 2)
    matrix = cv2.getRotationMatrix2D(centre, rng.uniform(-12, 12), rng.uniform(0.9, 1.1))
    matrix[:, 2] += rng.uniform(-10, 10, 2)
    posed = cv2.warpAffine(hand, matrix, hand.shape, borderMode=cv2.BORDER_REPLICATE)
    noisy = posed * rng.uniform(0.8, 1.2) + rng.normal(0, 4, hand.shape)
    return noisy.clip(0, 255).astype(np.uint8)
