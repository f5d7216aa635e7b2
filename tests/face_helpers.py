"""Images and measurements that the tests of multibio_face share."""

import cv2
import numpy as np
from skimage import data as photos

from multibio import Failure, Sample
from multibio.toolkit.images import warp
from multibio_synthetic.faces import generate_face, render_face

ASTRONAUT = photos.astronaut()
PORTRAIT = ASTRONAUT[:256, 96:352]
LANDMARKS = np.array([[29, 67, 29, 67], [38, 38, 90, 90], [1, 1, 1, 1]])
"""The eyes and the corners of the mouth in a 128x96 crop, as homogeneous columns."""


def detect_face(detector, pixels):
    return detector.process(Sample(pixels))


def is_accepted(detector, pixels):
    try:
        detect_face(detector, pixels)
    except Failure:
        return False
    return True


def to_homogeneous(matrix):
    return np.vstack([matrix, [0, 0, 1]])


def measure_landmark_distance(first_matrix, second_matrix):
    """Return the mean distance between the positions to which two transforms map `LANDMARKS`."""
    return np.linalg.norm((first_matrix[:2] - second_matrix[:2]) @ LANDMARKS, axis=0).mean()


def insert_image(pixels, background, scale, roll_degrees, centre):
    """Return `background` with `pixels` drawn over it, and the 3x3 transform back to `pixels`."""
    image_centre = np.array(pixels.shape[1::-1]) / 2
    to_scene = cv2.getRotationMatrix2D(image_centre, roll_degrees, scale)
    to_scene[:, 2] += centre - image_centre
    to_image = np.linalg.inv(to_homogeneous(to_scene))
    coverage = warp(np.ones(pixels.shape, np.float32), to_image, background.shape, fill=0)
    scene = np.where(coverage > 0.5, warp(pixels, to_image, background.shape), background)
    return scene, to_image


def render_frames(seed, glasses=False):
    """Return the visible and the thermal frame of a synthetic face."""
    rng = np.random.default_rng(seed)
    return render_face(generate_face(rng), rng, rng.uniform(-45, 45), glasses)
