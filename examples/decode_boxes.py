"""Turn one level of a YOLOv8 head into boxes, scores and classes. The head's output is made up, with one object."""

import numpy as np
from common import options, pipelines

STRIDE, CAT = 16.0, 15

chosen = options(__doc__)
random = np.random.default_rng(0)
box = random.integers(-128, -60, (4, 16, 40, 40), np.int8)
classes = random.integers(-128, 0, (80, 40, 40), np.int8)
classes[CAT, 20, 12] = 90
box[range(4), (5, 8, 7, 6), 20, 12] = 127  # cells to the left, top, right and bottom edges

corners, scores, labels = pipelines(chosen.target).decode_boxes(box, classes, STRIDE)

found = scores > 0.5
for (left, top, right, bottom), score, label in zip(corners[found], scores[found], labels[found]):
    print(f"Class {label}, score {score:.2f}, from ({left:.0f}, {top:.0f}) to ({right:.0f}, {bottom:.0f})")
