"""Unpack, demosaic and gamma-correct a 10-bit Bayer frame, and sum its channels for white balance."""

import numpy as np
from common import options, photograph, pipelines, save

BLACK, WHITE = 64, 1023


def as_sensor_data(rgb):
    """What an RGGB sensor would send for this scene: four linear samples in every five bytes."""
    y, x = np.indices(rgb.shape[:2])
    linear = (rgb[y, x, y % 2 + x % 2] / 255) ** 2.2
    samples = (BLACK + linear * (WHITE - BLACK)).round().astype(np.uint16).reshape(len(rgb), -1, 4)
    low_bits = ((samples & 3) << (0, 2, 4, 6)).sum(axis=-1, keepdims=True)
    return np.concatenate([samples >> 2, low_bits], axis=-1).astype(np.uint8)


chosen = options(__doc__, "develop_raw10.png")
original = photograph()[:, :448]
gamma = (255 * np.minimum(np.arange(1024) / (WHITE - BLACK), 1) ** (1 / 2.2)).round().astype(np.uint8)

rgb, sums = pipelines(chosen.target).develop_raw10(as_sensor_data(original), BLACK, gamma)

print(f"Mean difference from the original: {np.abs(rgb - original.astype(int)).mean():.2f} levels")
print(f"Grey-world gains for red, green and blue: {(sums[1] / sums).round(2)}")
save(rgb, chosen.output)
