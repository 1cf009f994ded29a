"""List the Harris corners of a photograph with corners.tdsl and draw them, beside OpenCV."""

import cv2
from common import HERE, options, photograph, race, save

import tdsl


def in_opencv(grey):
    return cv2.goodFeaturesToTrack(grey, 100, 0.01, 0, useHarrisDetector=True)[:, 0]


chosen = options(__doc__, "corners.png")
module = tdsl.compile(HERE / "corners.tdsl", target=chosen.target, threads=1)
cv2.setNumThreads(1)
picture = photograph()
grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)

points, count = module.corners(grey)

shared = {*map(tuple, points[:count])} & {*map(tuple, in_opencv(grey))}
print(f"{count} corners, the strongest at {points[0]}. OpenCV finds {len(in_opencv(grey))}, {len(shared)} the same.")
save(module.marked(picture, points), chosen.output)
race(lambda: module.corners(grey), "OpenCV", lambda: in_opencv(grey))
