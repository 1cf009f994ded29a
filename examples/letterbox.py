"""Resize, frame, reorder and quantize a photograph as a detector's input, in one pass."""

import numpy as np
from common import options, photograph, pipelines, save

chosen = options(__doc__, "letterbox.png")
bgr = np.ascontiguousarray(photograph()[..., ::-1])
planes = pipelines(chosen.target).letterbox(bgr)

print(f"{bgr.dtype}{list(bgr.shape)} became {planes.dtype}{list(planes.shape)}")
save((planes.astype(np.int16) + 128).astype(np.uint8).transpose(1, 2, 0), chosen.output)
