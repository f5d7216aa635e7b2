"""Conversion of a FLIR sensor's counts to temperatures, by the constants in its camera record.

The sensor sees the object's own emission, its reflection of the surroundings, and the emissions
of the air and of an optional window halfway along the path. Each attenuates what is behind it.
"""

import struct
from typing import NamedTuple

import numpy as np

from multibio import Array
from multibio_face.flir.container import detect_byte_order

CAMERA_FIELDS = "32x6f4xf24x3f12x5f644xif"
"""The fields of `Calibration`, in its order."""
ZERO_CELSIUS_KELVIN = 273.15
SATURATION_POLYNOMIAL = (6.8455e-7, -2.7816e-4, 6.939e-2, 1.5587)
"""The log of the water content of saturated air in g/m³, as a polynomial in °C."""
MIN_PERCENT_HUMIDITY = 2
"""A larger humidity is in percent, and a smaller one is a fraction."""
COUNT_LEVELS = 1 << 16


class Calibration(NamedTuple):
    emissivity: float
    distance_metres: float
    reflected_kelvin: float
    air_kelvin: float
    window_kelvin: float
    window_transmission: float
    humidity: float
    planck_r1: float
    planck_b: float
    planck_f: float
    alpha1: float
    alpha2: float
    beta1: float
    beta2: float
    mixing_weight: float
    planck_o: float
    planck_r2: float

    def compute_signal(self, kelvin: float) -> float:
        """The counts plus `planck_o` that a black body gives."""
        return self.planck_r1 / (self.planck_r2 * (np.exp(self.planck_b / kelvin) - self.planck_f))

    def compute_kelvin(self, signal: Array) -> Array:
        """The inverse of `compute_signal`."""
        return self.planck_b / np.log(self.planck_r1 / (self.planck_r2 * signal) + self.planck_f)

    def compute_air_transmission(self) -> float:
        """The transmission of half the path."""
        humidity = self.humidity / 100 if self.humidity > MIN_PERCENT_HUMIDITY else self.humidity
        air_celsius = self.air_kelvin - ZERO_CELSIUS_KELVIN
        water_root = np.sqrt(humidity * np.exp(np.polyval(SATURATION_POLYNOMIAL, air_celsius)))
        distance_root = np.sqrt(self.distance_metres / 2)
        first_term = np.exp(-distance_root * (self.alpha1 + self.beta1 * water_root))
        second_term = np.exp(-distance_root * (self.alpha2 + self.beta2 * water_root))
        return self.mixing_weight * first_term + (1 - self.mixing_weight) * second_term


def convert_to_celsius(counts: Array, camera_record: bytes) -> Array | None:
    """Return float32 temperatures, or None if `camera_record` has no usable constants."""
    fields = struct.Struct(detect_byte_order(camera_record) + CAMERA_FIELDS)
    if len(camera_record) < fields.size:
        return None
    with np.errstate(all="ignore"):
        calibration = Calibration(*np.array(fields.unpack_from(camera_record)))
        kelvin = _compute_kelvin_table(calibration).astype(np.float32)[counts]
    if not 0 < kelvin.min() < kelvin.max() < np.inf:  # NaN fails the comparison too
        return None
    return kelvin - np.float32(ZERO_CELSIUS_KELVIN)


def _compute_kelvin_table(calibration: Calibration) -> Array:
    """The object's temperature for every count."""
    air = calibration.compute_air_transmission(), calibration.air_kelvin
    window = calibration.window_transmission, calibration.window_kelvin
    surface = calibration.emissivity, calibration.reflected_kelvin
    signal = np.arange(COUNT_LEVELS) + calibration.planck_o
    for transmission, kelvin in (air, window, air, surface):
        signal = (signal - (1 - transmission) * calibration.compute_signal(kelvin)) / transmission
    # A dead pixel or a clear sky can leave no signal, for which there is no temperature.
    return calibration.compute_kelvin(signal.clip(1))
