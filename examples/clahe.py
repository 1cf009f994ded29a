"""Bring out the local contrast of a photograph with clahe.tdsl, beside OpenCV."""

import cv2
import numpy as np
from common import HERE, options, photograph, race, save

import tdsl

LIMIT = 3.0

chosen = options(__doc__, "clahe.png")
clahe = tdsl.compile(HERE / "clahe.tdsl", target=chosen.target, threads=1).clahe
cv2.setNumThreads(1)
opencv = cv2.createCLAHE(LIMIT, (8, 8))
grey = cv2.cvtColor(photograph(), cv2.COLOR_RGB2GRAY)

equalized = clahe(grey, LIMIT)

print(f"Pixels that differ from OpenCV's: {np.count_nonzero(equalized != opencv.apply(grey))}")
save(np.hstack([grey, equalized]), chosen.output)
race(lambda: clahe(grey, LIMIT), "OpenCV", lambda: opencv.apply(grey))
