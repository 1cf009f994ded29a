"""OpenCV, writing into preallocated results. It is left out where it has no calls for the job."""

import cv2
import numpy as np

from peers.with_numpy import RESIDUAL, letterbox_frame

THREADED = True
use_threads = cv2.setNumThreads


def sub_f32(threads, a, b, out):
    return lambda: cv2.subtract(a, b, out)


sub_u8 = sub_f32


def sub_q8(threads, a, b, out):
    return lambda: cv2.addWeighted(a, 0.4, b, -0.6, 161, out)


def sub_mean(threads, img, mean, out):
    scalar = (*map(float, mean), 0.0)
    return lambda: cv2.subtract(img, scalar, out)


def cast_u8(threads, x, out):
    """OpenCV rounds to nearest, so just under half a step is taken off first."""
    return lambda: cv2.addWeighted(x, 1, x, 0, -0.49999, out, cv2.CV_8U)


def cast_f16(threads, x, out):
    return lambda: cv2.addWeighted(x, 1, x, 0, 0, out, cv2.CV_16F)


def exp_f32(threads, x, out):
    return lambda: cv2.exp(x, out)


def log_f32(threads, x, out):
    return lambda: cv2.log(x, out)


def rsqrt_f32(threads, x, out):
    return lambda: cv2.pow(x, -0.5, out)


def tile_narrow(threads, x, out):
    height, width, _ = x.shape
    cell = np.empty((height * width, 12), np.uint8)
    pixels, rows, out_rows = x.reshape(-1, 3), cell.reshape(height, -1), out.reshape(2 * height, -1)
    routes = [end for k in range(12) for end in (k % 3, k)]

    def by_repeat():
        cv2.repeat(pixels, 1, 4, cell)
        cv2.repeat(rows, 2, 2, out_rows)

    def by_channel():
        cv2.mixChannels([x], [cell.reshape(height, width, 12)], routes)
        cv2.repeat(rows, 2, 2, out_rows)

    return [by_repeat, by_channel]


def tile_wide(threads, x, out):
    return lambda: cv2.repeat(x, 2, 2, out)


def pad_replicate(threads, img, out):
    return lambda: cv2.copyMakeBorder(img, 3, 3, 3, 3, cv2.BORDER_REPLICATE, out)


def preprocess(threads, img, mean, inv_std, out):
    planes = list(np.empty((3, *img.shape[:2]), np.uint8))
    gains = [float(k) / 0.02 for k in inv_std]
    biases = [-3 - float(m) * gain for m, gain in zip(mean, gains)]

    def run():
        cv2.split(img, planes)
        out[:, :4] = out[:, -4:] = -3
        for plane, gain, bias, result in zip(planes, gains, biases, out):
            cv2.addWeighted(plane, gain, plane, 0, bias, result[4:-4], cv2.CV_8S)

    def by_table():
        cv2.split(img, planes)
        out[:, :4] = out[:, -4:] = -3
        tables = np.rint(np.outer(gains, np.arange(256)) + np.array(biases)[:, None]).clip(-128, 127).astype(np.int8)
        for plane, table, result in zip(planes, tables, out):
            cv2.LUT(plane, table, result[4:-4])

    return [run, by_table]


def gaussian(threads, img, out):
    return lambda: cv2.GaussianBlur(img, (3, 3), 0, out, borderType=cv2.BORDER_REPLICATE)


def sobel(threads, img, out):
    gx, gy = np.empty((2, *img.shape), np.int16)
    other = np.empty_like(out)

    def run():
        cv2.spatialGradient(img, gx, gy, borderType=cv2.BORDER_REPLICATE)
        cv2.add(cv2.convertScaleAbs(gx, out), cv2.convertScaleAbs(gy, other), out)

    return run


def swish_bias(threads, x, bias, out):
    def run():
        cv2.exp(np.negative(x, out=out), out)
        cv2.divide(x, np.add(out, 1, out=out), out)
        np.add(out, bias, out=out)

    return run


def softmax_rows(threads, x, out):
    def run():
        cv2.exp(np.subtract(x, x.max(axis=1, keepdims=True), out=out), out)
        np.multiply(out, 1 / out.sum(axis=1, keepdims=True), out=out)

    return run


def letterbox(threads, bgr, out):
    height, width, top, left = letterbox_frame(bgr)
    small, framed = np.empty((height, width, 3), np.uint8), np.empty((640, 640, 3), np.uint8)
    codes, margins = out.view(np.uint8), (top, 640 - height - top, left, 640 - width - left)
    planes = list(codes[::-1])

    def run():
        cv2.resize(bgr, (width, height), small, interpolation=cv2.INTER_LINEAR)
        cv2.copyMakeBorder(small, *margins, cv2.BORDER_CONSTANT, framed, (114, 114, 114))
        cv2.split(framed, planes)
        np.bitwise_xor(codes, 128, out=codes)

    return run


def nv12_to_rgb(threads, luma, chroma, out):
    return lambda: cv2.cvtColorTwoPlane(luma, chroma, cv2.COLOR_YUV2RGB_NV12, out)


def residual(threads, x, skip, out):
    gains, bias, low, high = RESIDUAL
    a, b, total = (array.reshape(array.shape[1], -1) for array in (x, skip, out))

    def run():
        cv2.addWeighted(a, gains[0], b, gains[1], bias, total)
        cv2.min(cv2.max(total, low, total), high, total)

    return run
