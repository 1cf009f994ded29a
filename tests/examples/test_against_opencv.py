"""The image workloads give OpenCV's pictures, on a real photograph."""

from pathlib import Path

import cv2
import numpy as np

import tdsl

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
BGR = cv2.imread(EXAMPLES / "chelsea.png")
GREY = cv2.cvtColor(BGR, cv2.COLOR_BGR2GRAY)


def workloads(name):
    return tdsl.compile(EXAMPLES / "workloads" / f"{name}.tdsl")


def furthest(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(int) - b).max()


def test_gaussian():
    expected = cv2.GaussianBlur(GREY, (3, 3), 0, borderType=cv2.BORDER_REPLICATE)
    assert furthest(workloads("fused").gaussian(GREY), expected) == 0


def test_sobel():
    gx, gy = (cv2.Sobel(GREY, cv2.CV_16S, dx, 1 - dx, borderType=cv2.BORDER_REPLICATE) for dx in (1, 0))
    assert furthest(workloads("fused").sobel(GREY), cv2.add(cv2.convertScaleAbs(gx), cv2.convertScaleAbs(gy))) == 0


def test_nv12_to_rgb():
    planar = cv2.cvtColor(BGR[:, :450], cv2.COLOR_BGR2YUV_I420)
    luma, chroma = planar[:300], np.dstack(planar[300:].reshape(2, 150, 225))
    expected = cv2.cvtColorTwoPlane(luma, chroma, cv2.COLOR_YUV2RGB_NV12)
    assert furthest(workloads("pipelines").nv12_to_rgb(luma, chroma), expected) <= 1


def test_letterbox():
    framed = cv2.copyMakeBorder(cv2.resize(BGR, (640, 425)), 107, 108, 0, 0, cv2.BORDER_CONSTANT, value=(114,) * 3)
    expected = framed[..., ::-1].transpose(2, 0, 1).astype(int) - 128
    assert furthest(workloads("pipelines").letterbox(BGR), expected) <= 1


def test_resize():
    module = tdsl.compile(
        "def both(img: u8[H, W, 3], like: u8[h, w]):\n    return resize(img, (h, w)), resize(img, (h, w), 'nearest')\n"
    )
    for height, width in [(97, 131), (701, 997)]:
        bilinear, nearest = module.both(BGR, np.empty((height, width), np.uint8))
        assert furthest(bilinear, cv2.resize(BGR, (width, height))) <= 1
        # OpenCV places samples in 16-bit fixed point, so now and then it takes the neighbouring row or column.
        same = nearest == cv2.resize(BGR, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
        assert same.mean() > 0.98
