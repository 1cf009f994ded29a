"""Add two quantized feature maps with different scales and apply ReLU6, as at the end of a residual block."""

import numpy as np
from common import options, pipelines

chosen = options(__doc__)
x, skip = np.random.default_rng(0).integers(-128, 128, (2, 1, 56, 56, 24), np.int8)

codes = pipelines(chosen.target).residual(x, skip)

exact = np.clip((x + 10.0) * 0.05 + (skip - 7.0) * 0.04, 0, 6)
print(f"{codes.dtype}{list(codes.shape)}, with codes from {codes.min()} to {codes.max()}")
print(f"Largest error: {np.abs(codes + 30.0 - exact / 0.06).max():.2f} of a step")
