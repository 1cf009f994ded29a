"""Every NumPy spelling, run by NumPy and by tdsl. They must give the same values and types."""

import contextlib
import copy
import math
import random
import re
import textwrap
import warnings
from pathlib import Path

import numpy as np
import pytest
from frontend_support import run
from numpy_support import assert_agrees

import tdsl
from tdsl.frontend.namespaces import numpy_library
from tdsl.frontend.numpy.functions import METHODS

rng = np.random.default_rng(1)
INPUTS = {
    "x": rng.standard_normal((5, 6), np.float32) * 3,
    "y": rng.standard_normal((5, 6), np.float32),
    "v": rng.standard_normal(6, np.float32),
    "p": rng.uniform(0.1, 0.9, (5, 6)).astype(np.float32),
    "odd": np.float32([[np.nan, 1.5, -np.inf, -0.0, 2.5, 7], [np.inf, 0, 3, np.nan, -2, 1]]),
    "h": rng.standard_normal((5, 6)).astype(np.float16),
    "d": rng.standard_normal((5, 6)) * 3,
    "u": rng.integers(0, 256, (5, 6), np.uint8),
    "i": rng.integers(-300, 300, (5, 6), np.int16),
    "k": rng.integers(0, 5, (5, 6), np.int32),
    "m": rng.random((5, 6)) < 0.5,
    "img": rng.integers(0, 256, (5, 6, 3), np.uint8),
    "rgb": rng.random((5, 6, 3), np.float32),
    "gain": 1.7,
    "n": 3,
}


def each(names, *patterns):
    return [pattern.format(name) for name in names.split() for pattern in patterns]


OPERATORS = [
    *each("+ - * / // % < == >=", *(f"{a} {{}} {b}" for a, b in ["ui", "ux", "kx", "hx", "xd", "mu", "hu"])),
    *each("+ * / // % < >", "u {} 2.5", "m {} 2", "u {} gain", "i {} n", "0.5 {} i", "u {} [1, 2, 3, 4, 5, 600]"),
    *each("& | ^ << >>", "u {} k", "m {} k"),
    *["u < 300", "u == -1", "m + m", "m * m", "1 - m", "x * (x > 0)", "u / u.shape[0]", "(img == [1, 2, 3]).any(-1)"],
    *["u ** 2", "u ** 0.5", "k ** k", "2 ** k", "2.0 ** k", "p ** x", "d ** -3", "10 ** (d / 20)", "(u / 255) ** 2.2"],
    *["m ** m", "m ** True", "m ** 2", "m ** 3", "np.power(m, ~m)", "np.power(True, m)", "np.power(m, 2)"],
    *["x * np.float32(2)", "x * np.sqrt(2)", "u + np.int16(300)", "x * x.shape[1] ** -0.5", "+x", "~m", "-i"],
    *["np.arange(6) * x", "np.arange(6) + u", "np.arange(x.shape[1]) - x.shape[1] / 2", "np.arange(6) ** 2 / 3"],
]
ELEMENTWISE = [
    *each("add subtract multiply divide true_divide floor_divide mod remainder", "np.{}(x, y)", "np.{}(u, i)"),
    *each("minimum maximum fmin fmax", "np.{}(odd, 1)", "np.{}(u, i)", "np.{}(u, 7.5)", "np.{}(0, i)"),
    *each("equal not_equal less less_equal greater greater_equal", "np.{}(u, i)", "np.{}(odd, 1.5)", "np.{}(u, 300)"),
    *each("power pow", "np.{}(p, x)", "np.{}(u, 2)", "np.{}(u, 0.7)", "np.{}(10, x / 20)"),
    *each("copysign hypot arctan2 atan2 heaviside logaddexp", "np.{}(x, y)", "np.{}(i, u)", "np.{}(d, 2)"),
    *each("logical_and logical_or logical_xor", "np.{}(m, k)"),
    *each("bitwise_and bitwise_or bitwise_xor left_shift right_shift", "np.{}(i, k)", "np.{}(u, 3)"),
    *each("logical_not invert bitwise_not", "np.{}(m)", "np.{}(k)"),
    *each("negative abs absolute fabs sign square floor ceil trunc fix rint round around", "np.{}(odd)", "np.{}(i)"),
    *each("isnan isinf isfinite nan_to_num", "np.{}(odd)", "np.{}(u)"),
    *each("sqrt exp exp2 expm1 log log2 log10 log1p", "np.{}(p)", "np.{}(odd)", "np.{}(k)", "np.{}(u // 30)"),
    *each("sin cos tan arctan atan sinh cosh tanh radians degrees deg2rad rad2deg", "np.{}(x)", "np.{}(d)", "np.{}(h)"),
    *each("arcsin arccos asin acos", "np.{}(p)", "np.{}(d / 10)"),
    *each("cbrt arcsinh arccosh arctanh sinc reciprocal", "np.{}(p * 2)"),
    *each("uint8 int8 int16 int32 int64 float16 float64 bool_", "(x * 90).astype(np.{})", "np.{}(i)"),
    *["u.astype('f4')", "x.astype(int)", "u.astype(float)", "x.astype(bool)", "np.astype(i, u.dtype)", "x.round(2)"],
    *["np.clip(x, -1, 1)", "u.clip(-5, 300)", "np.clip(u, 0.5, 99)", "x.clip(min=0)", "np.clip(x, None, v)"],
    *["np.where(m, x, 0)", "np.where(k, 1, 0)", "np.where(m, 1.0, 0)", "np.where(m, u, i)", "np.where(m, u, 0.5)"],
    *["np.where(m[..., None], img, [1, 2, 3])", "np.select([x < -1, x < 1], [y, 2], 7)", "np.isclose(odd, 1.5)"],
    *["np.nan_to_num(odd, nan=1, posinf=2, neginf=3)", "np.divide(x, k, out=np.zeros_like(x), where=k != 0)"],
]
REDUCTIONS = [
    *each("sum prod mean var std min max any all", "x.{}()", "np.{}(k, axis=0)", "m.{}(1)", "img.{}(axis=(0, 1))"),
    *each("sum mean std amin amax ptp count_nonzero argmax argmin average", "np.{}(u)", "np.{}(x, -1, keepdims=True)"),
    *each("nansum nanmean nanvar nanstd nanmin nanmax", "np.{}(odd[:, [0, 1, 4]])", "np.{}(odd[:, 3:], axis=0)"),
    *each("sum mean var std min max any all", "x[m].{}()", "np.{}(img[m])"),
    *["u.sum(dtype=np.uint8)", "u.mean(dtype=np.float32)", "h.mean()", "x.std(ddof=1)", "x.argmax(0)", "x.argmin()"],
    *["np.average(x, 1, v * v)", "np.average(img, axis=2, weights=[1, 2, 1])", "np.allclose(x, y)", "x[m].size"],
    *["x.sum(1, where=m)", "u.mean(where=m)", "np.max(x[:0], axis=0, initial=1)", "np.maximum.reduce([x, y, p])"],
    *["np.searchsorted(np.arange(37) * 7, u)", "np.interp(x, np.linspace(-4, 4, x.size), y.ravel(), left=9)"],
    *each("None 1 2 3 np.inf", "np.linalg.norm(x, {}, axis=1)"),
    *["np.linalg.norm(i)", "np.searchsorted([-1, 0, 2], odd)", "np.digitize(u, [64, 128, 192])"],
    *["np.digitize(k, [3, 1], right=True)", "np.interp(x, [-2, 0, 1], [0, 10, 11])", "np.abs(x[m] - y[m]).mean()"],
    *each("x u m d", "{}.cumsum()", "np.cumprod({}, 1)", "np.maximum.accumulate({})", "np.add.accumulate({}, -1)"),
    *["np.cumsum(h, 0)", "u.cumprod(0, np.uint8)", "np.minimum.accumulate(odd, 1)", "np.logical_or.accumulate(k)"],
    *["np.bincount(u.ravel(), minlength=256)", "np.bincount(m[0], d[0], 2)", "np.histogram(x, [-1, 0, 0.5, 4])[0]"],
    *each("x u k odd d", "np.histogram({}, 7, (0, 3))[0]", "np.histogram({}, range=(-2.5, 200))[0]"),
    "np.histogram(x, 3, (0, 1))[1]",
]
SHAPES = [
    *each("ravel transpose flip fliplr flipud copy asarray asanyarray ascontiguousarray rot90", "np.{}(img)"),
    *each("atleast_1d atleast_2d atleast_3d diag tril triu", "np.{}(v)", "np.{}(x)"),
    *each("concatenate concat stack vstack hstack dstack column_stack", "np.{}([x, u])", "np.{}((v, v))"),
    *each("split vsplit hsplit dsplit", "np.{}(img, [1, 2])"),
    *["img.T", "img.mT", "np.matrix_transpose(img)", "img.transpose(2, 0, 1)", "img.transpose((1, 0, 2))", "x.size"],
    *["x.reshape(-1, 3)", "x.reshape((2, 15))", "np.reshape(x, -1)", "x.ravel()", "x.flatten()", "x.copy()"],
    *["x.reshape(np.prod(x.shape))", "x.view(np.int32)", "x[None, :1].squeeze()", "np.squeeze(x[None], 0)"],
    *["img.swapaxes(0, 2)", "np.swapaxes(x, 0, -1)", "np.moveaxis(img, -1, 0)", "np.moveaxis(img, (0, 1), (2, 0))"],
    *["np.rollaxis(img, 2)", "np.expand_dims(x, (0, -1))", "np.broadcast_to(v, (2, 6))", "np.unstack(img, axis=2)"],
    *[
        "np.rot90(x, 2)",
        "np.rot90(x, -1)",
        "np.diagonal(x)",
        "x.diagonal()",
        "np.shape(x)",
        "np.ndim(x), np.size(x, 1)",
    ],
    *["np.lib.stride_tricks.sliding_window_view(x, (2, 3))", "np.lib.stride_tricks.sliding_window_view(x, 4, 1)"],
    *["np.tile(x, (2, 1))", "x.repeat(2, axis=1)", "np.repeat(x, 2)", "np.repeat(v[:3], [1, 0, 2])", "np.kron(x, k)"],
    *["np.roll(x, 2)", "np.roll(x, (1, -8), (0, 1))", "np.append(v[0], v[1:])", "np.concatenate([[0], v])"],
    *["np.c_[v, v]", "np.r_[0, v, 1.5]", "np.concatenate([x, y], None)", "np.stack([x, y], axis=-1)", "x[0, 0].item()"],
    *each("constant edge reflect symmetric wrap", "np.pad(u, ((1, 2), (0, 3)), mode='{}')"),
    *["np.pad(m, 1, constant_values=True)", "np.pad(x, [(1, 1), (0, 0)], 'constant', constant_values=-np.inf)"],
    *["v.take(k - 2)", "np.take(x, [0, -1], axis=1)", "np.take(v, i, mode='wrap')", "np.take_along_axis(x, k, 0)"],
    *["np.choose(k % 2, [x, y])", "np.diff(u)", "np.diff(m, axis=0)", "np.diff(x, 2, prepend=0)", "np.gradient(x)"],
    *["np.gradient(u, 2, axis=1)", "x[[0, 2]]", "img[..., [2, 1, 0]]", "x[:, [3, -1, 0]]", "x[[0, 1], [2, 3]]"],
    *[
        "x[:, (0, 2)]",
        "x[[[0, 1], [4, -2]]]",
        "v[list(range(6)) * 4]",
        "x[np.arange(5) - 2]",
        "x[np.ix_([0, 2], [1, 5])]",
    ],
    *["v[np.arange(2)[:, None] * 3 + np.arange(3)]", "x[np.arange(5), k[:, 0]]", "x[:, np.array([4, 0, -1])]", "x[[]]"],
]
CREATION = [
    *each("zeros ones", "np.{}((2, 3))", "np.{}(x.shape, np.uint8)", "np.{}_like(i)", "np.{}_like(i, dtype=float)"),
    *each("hanning hamming blackman bartlett", "np.{}(9)", "np.{}(len(v))", "np.{}(1)"),
    *[
        "np.empty(3).shape",
        "np.empty_like(x).shape",
        "np.full((2, 3), 7)",
        "np.full(x.shape, v)",
        "np.full_like(u, 2.7)",
    ],
    *["np.array([[1, 2], [3, 4]])", "np.array([1, 2.5])", "np.array([1.5, 2.5], np.uint8)", "np.array([x, y])"],
    *["np.array([gain, 1], np.float32)", "np.array(x.shape)", "np.array([v[0], 1.0])", "np.array([True, False])"],
    *each("int np.int16 np.float16", "np.arange(0, 5, 0.5, dtype={})", "np.arange(-3.5, 9, 1.7, dtype={})"),
    *["np.arange(9.5, 0, -2.5, dtype=np.uint8)", "np.arange(1000, 1001, 0.001, dtype=np.float32)"],
    *["np.arange(5)", "np.arange(len(v), 0, -2)", "np.arange(0, 1, 0.3)", "np.arange(n, dtype=np.float32)"],
    *["np.linspace(-1, 1, 7)", "np.linspace(0, gain, len(v), endpoint=False)", "np.linspace(v[0], v[1], 4)"],
    *[
        "np.linspace(0, 9, 5, dtype=int)",
        "np.logspace(0, 2, 5)",
        "np.eye(5)[k]",
        "np.eye(2, 3, 1, int)",
        "np.identity(2)",
    ],
    *["np.tri(3, k=-1)", "np.meshgrid(v, np.arange(3))", "np.meshgrid(v, v[:2], indexing='ij')", "np.ogrid[:2, 1:4]"],
    *["np.mgrid[0:2, 0 : len(v)]", "np.mgrid[-1:2]", "np.indices(x.shape)", "i / np.iinfo(i.dtype).max"],
    *["x + np.finfo(np.float32).eps", "np.issubdtype(u.dtype, np.integer), np.issubdtype(u.dtype, np.floating)"],
    *["u.astype(np.result_type(u, np.int8))", "u.astype(np.dtype('int32'))", "np.isscalar(n), np.isscalar(x)"],
]
PRODUCTS = [
    *[
        "rgb @ np.float32([[1, 2], [3, 4], [5, 6]])",
        "rgb.dot([0.3, 0.6, 0.1])",
        "np.dot(img, [77, 150, 29])",
        "k @ k.T",
        *[
            "x @ v",
            "v @ x.T",
            "x[None] @ y.T[None]",
            "m @ m.T",
            "u @ x.T",
            "u.T @ u",
            "np.vdot(x, y)",
            "np.inner(x, 2)",
        ],
        *["np.dot(rgb, rgb.mT)", "np.tensordot(rgb, x, (1, 1))", "np.tensordot(x, rgb)", "np.tensordot(v, x, 0)"],
        *["np.einsum('ijc,kj->kci', rgb, x, optimize=True)", "np.einsum('ij->j', u)", "np.einsum('ij,kj', m, m)"],
    ],
    *["np.matmul(rgb, np.swapaxes(rgb, 1, 2))", "np.ones(3, 'f4') @ rgb[0].T", "np.inner(rgb, rgb[0])", "np.dot(x, 2)"],
    *["np.outer(v, u)", "np.trace(x)", "k.trace()", "np.cross(rgb, [1, 2, 3])", "np.polyval([1, -2, 0.5], x)"],
    *each(
        "full same valid", "np.convolve(v, v[:4], '{}')", "np.correlate(v, v[:3], '{}')", "np.correlate(v[:4], v, '{}')"
    ),
    *["np.tensordot(rgb, np.eye(3, 2), ([2], [0]))", "np.subtract.outer(v, x)", "np.unravel_index(k, (2, 3))"],
    *["np.convolve(v, np.ones(3) / 3, mode='same')", "np.convolve(k[0, :2], k[1])"],
]
ORDERS = [
    "np.percentile(i, [5, 25, 50, 75, 95], 1)",
    *["np.sort(odd)", "np.sort(u, axis=0)", "np.sort(m)", "np.argsort(k, kind='stable')", "(-x).argsort(0)"],
    *[
        "np.sort(v[:, None], None)",
        "np.argsort(x[:2], None)",
        "np.median(odd, 0)",
        "np.median(u, 1)",
        "np.median(h[0])",
    ],
    *["np.median(img[:2], (0, -1), keepdims=True)", "np.percentile(x, 30, 1)", "np.percentile(v, [0, 2.5, 100])"],
    *["np.quantile(u, (0.25, 0.75), 0, keepdims=True)", "np.quantile(v, gain / 2)", "np.quantile(odd, 0.5, 1)"],
]
TRANSFORMS = [
    *each("fft ifft rfft", "np.abs(np.fft.{}(x))", "np.fft.{}(u, 8, 0, 'ortho').imag", "np.fft.{}(v, n=4).real"),
    *each("fft2 ifft2 rfft2", "abs(np.fft.{}(x, norm='forward'))"),
    *["np.fft.irfft(np.fft.rfft(x) * np.fft.rfft(y).conj())", "np.fft.irfft(x, 7, 0)", "np.fft.irfft(v, norm='ortho')"],
    *["np.fft.irfft2(np.fft.rfft2(x) / 2, x.shape)", "np.angle(np.fft.rfft(v)[1:3])", "np.real(1 - np.fft.fft(v) * v)"],
    *["np.imag(np.conj(np.fft.fft(v)) / (np.fft.fft(y) + 9))", "np.conjugate(v)", "(v + -np.fft.fft(d)).imag"],
    *each("fftshift ifftshift", "np.fft.{}(x)", "np.fft.{}(np.fft.fft(x), 0).real"),
    *each("fftfreq rfftfreq", "np.fft.{}(7)", "np.fft.{}(len(v), 1 / 8000)"),
]
PYTHON = [
    *[
        "max(x.max(), 1e-8)",
        "min(x.shape)",
        "max(u.max(), 300.5) * 1.0",
        "min(1, 2, n)",
        "max(v)",
        "sum(x)",
        "sum([u, x])",
    ],
    *["x[: int(len(x) * 0.7)]", "x[: round(len(x) / gain)]", "x[:, : int(np.ceil(gain))]", "x / math.sqrt(x.shape[1])"],
    *["x * math.cos(gain)", "x[: math.floor(len(x) / 2)]", "u - int(u.min())", "x / float(u.mean())", "abs(x - u)"],
    *[
        "len(x) / x.shape[1]",
        "divmod(i, 7)",
        "pow(u, 0.5)",
        "len(x[m])",
        "isinstance(n, int), isinstance(x, np.ndarray)",
    ],
    *["x if x.sum() > 0 else -x", "x / (x.min() + 99 or 1)", "x if not m.any() else y", "x if len(x) > 4 else y"],
    *["x * (len(x) > 2 and 3)", "x * (len(x) > 9 or 0.5)", "x if len(x) > 0 and x.max() < 0 else y"],
    *["x[range(2)]", "x[sorted([2, 0])]", "x.dtype == 'float32'", "float != d.dtype", "u.dtype in ('int8', 'uint8')"],
    *["x.dtype == 'no such type'", "[np.maximum(float(v[0]), 0.1) for _ in range(10)][-1]"],
]
EXPRESSIONS = [*OPERATORS, *ELEMENTWISE, *REDUCTIONS, *SHAPES, *CREATION, *PRODUCTS, *ORDERS, *TRANSFORMS, *PYTHON]

BODIES = [
    "row = x[1]; x.sort(axis=0); return x, row",
    "z = np.fft.rfft(x); low = z[:, :2]; z *= d[:, :4]; z[:, 3:] = 0; z[0] = z[1]; return np.fft.irfft(z), low.imag",
    "z = np.fft.fft(v); w = z.conj(); z[v > 0] = 1; w.real[0] = 5; return z.real, z.imag, w.real, z.shape[0]",
    "x += y; x *= d; return x",
    "z = x; z += 1; return x, z",
    "z = x.copy(); z += 1; return x, z",
    "z = x.astype(np.float32); z[0] = 1; return x, z",
    "z = np.asarray(x); z[0] = 1; return x, z",
    "t = x.sum(); s = t; t += 1; return s, t",
    "x[1:4:2, ::-2] = y[:2, :3]; return x",
    "x[-1] = 0; x[:, 2] = v[:5]; x[0, 0] = 5; x[len(x) // 2] += 1; return x",
    "u[...] = x * 9 + 99; u[1:] -= u[:-1]; return u",
    "x[:, [4, 1, -1]] = y[:, :3]; x[[0, 3]] *= 2; return x",
    "img[..., [0, 2]] = img[..., [2, 0]]; return img",
    "x[np.arange(5), k[:, 0] - 2] = v[:5]; img[:, np.arange(4), k[0, :4] % 3] += 1; return x, img",
    "v[v.argmax()] = 0; x[None, 1:] = 2; del k; return v, x",
    "a = x[0]; c = a[1:]; x[0, 2] = 9; c[0] = 4; return a, c, x",
    "z = x.astype(np.float32, copy=False); z[0] = 1; np.float32(x)[1] = 2; return x",
    "t = [x, y]; s = t; t[0] += 1; t += [v]; return x, len(s)",
    "s = x[m]; t = s; s += 1; return t.sum(), x, len(x[:, v > 0])",
    "row = x[1]; x[:, 0] = 7; return row",
    "row = x[1]; row[2:] = 7; row *= 2; return x, row",
    "z = (x * 2).T; z[0] = 1; z /= 2; return z",
    "x[x < 0] = 0; return x",
    "x[m] = np.sqrt(np.abs(y[m])) + 1; x[~m] *= 2; return x",
    "x[..., v > gain] += 1; x[..., x.std(0) > 3] *= 2; return x",
    "z = x[0]; z[..., v > 0] += 1; img[..., [True, False, True]] += 1; return x, img",
    "img[m] = [255, 0, 0]; img[~m, 1] = 9; return img",
    "x[:, v > 0] = x[m].mean(); img[img > 200] = 255; return x, img",
    "np.clip(x, 0, 1, out=x); return x",
    "z = np.diff(x, 0); z[0] = 1; return x",
    "a = np.zeros(6, np.int32); z = np.diff(a, prepend=a[:1]); z[0] = 1; return a, z",
    "np.multiply(x, 2, out=y); np.sum(x, axis=0, out=v); return y, v",
    "np.add(v, 1, out=x); np.add(x[:-1], 1, out=y[1:]); return x, y",
    "a = x[1:]; a += np.ones((4, 6), np.float32); z = v[None]; z += x[:1]; return x, v",
    "t = i[m]; t += k[m] * 30000; return t.sum()",
    "first, *rest = [0, 1, 2]; return x[rest]",
    "z = rgb.T.copy()\nfor c, plane in enumerate(z):\n    plane *= c\nreturn z",
    "z = rgb.T.copy(); planes = [*z]; last = list(reversed(z))[0]; planes[2][0] = 0; return z, last",
    "for channel in img.T.copy():\n    channel += 1\nreturn img",
    "for row in rgb[0].T.copy()[:2]:\n    v[0] += row.sum()\nreturn v",
    "for c in range(len(rgb.T)):\n    rgb[..., c] -= rgb[..., c].mean()\nreturn rgb",
    "def shift(a):\n    a[0] -= 1\nshift(x)\nreturn x",
    "z = []\nfor c in range(5):\n  if c == 1: continue\n  if c == 3: break\n  z.append(x[c])\nreturn np.stack(z)",
    "widths = [(0, 0)] * x.ndim\nwidths[-1] = (1, 2)\nreturn np.pad(x, widths)",
    "a, b, c, e, f = x\nreturn a + f",
    "scale: float = 2.0\nwith np.errstate(divide='ignore'):\n    z: np.ndarray = scale / k\nreturn z",
    "if x.ndim != 2:\n    raise ValueError(f'{x.ndim:.2f}')\nreturn x",
    "H, W = x.shape\nscale = min(4 / H, 4 / W)\nreturn x[: int(round(H * scale)), : int(W * scale)]",
    *(
        body.format(test)
        for test in ("x.max() > 0", "x.max() < 0")
        for body in (
            "if {}:\n    x = x / x.max()\nreturn x",
            "z = x\nif {}:\n    x[0] = 1\nelif y.max() > 0:\n    x += 2\nreturn z",
            "if {}:\n    if y.max() > 0:\n        return y\n    x = -x\nreturn x + 1",
            "if {}:\n    return x, 1\nelse:\n    return y, 2",
            "if {}:\n    x /= x.max()\nx += 1\nreturn x",
            "z = x * 2\nif {}:\n    z = z / 3\nz[0] = 1\nif y.max() > 0:\n    z[1:] *= 2\nreturn z",
            "return x if {} and y.min() < 0 else y",
        )
    ),
]


def function_of(body):
    """Naming float64 lets a result have that type."""
    names = [name for name in INPUTS if re.search(rf"(?<![\w'.]){name}\b(?!=[^=])", body)]
    text = (
        f"import math\nimport numpy as np\ndef f({', '.join(names)}):\n    np.float64\n{textwrap.indent(body, '    ')}"
    )
    return text, [INPUTS[name] for name in names]


def check(body):
    text, arguments = function_of(body)
    exec(text, namespace := {"math": math})
    with np.errstate(all="ignore"):
        expected = namespace["f"](*(np.copy(x) if isinstance(x, np.ndarray) else x for x in arguments))
    assert_agrees(run(text, *arguments), expected)


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_an_expression(expression):
    check(f"return {expression}")


@pytest.mark.parametrize("body", BODIES)
def test_statements(body):
    check(body)


def test_every_function_and_method_is_tried_and_in_the_manual():
    words = set(
        re.findall(r"\.(\w+)", " ".join(EXPRESSIONS + BODIES).replace("linalg.", "linalg_").replace("fft.", "fft_"))
    )
    functions = {name.removeprefix("np_") for name in numpy_library().names if name.startswith("np_")}
    assert (functions | set(METHODS)) - words == {"nonzero"}
    manual = (Path(__file__).parents[2] / "docs" / "numpy.md").read_text("utf-8")
    assert functions <= set(re.findall(r"\w+", manual.replace("linalg.", "linalg_").replace("fft.", "fft_")))


@pytest.mark.parametrize(
    ("body", "phrase"),
    [
        ("return np.unique(x, axis=0)", "compute `np.unique(x, axis=0)` in NumPy"),
        ("return np.percentile(v, 150)", "from 0 to 100"),
        ("return np.partition(v, 2)", "write `np.sort(v)`"),
        ("return np.fft.rfft(v)", "z.real and z.imag"),
        ("return np.fft.rfft(v) == 0", "z.real and z.imag"),
        ("return np.exp(np.fft.rfft(v)).real", "cannot apply exp to a complex array"),
        ("v *= np.fft.fft(v); return v", "z.real and z.imag"),
        ("return np.fft.rfft(np.fft.fft(v)).real", "complex"),
        ("return np.bincount(k[0], minlength=5)", "would depend on the values"),
        ("return np.histogram(x)[0]", "needs a range"),
        ("return np.sqr(x)", "did you mean sqrt?"),
        ("return np.sum(x, order=1)", "takes only a, axis, dtype, keepdims"),
        ("return x[m]", "depends on the data"),
        ("x[m] = y[~m]; return x", "depends on the data"),
        ("return (x[m] + v).sum()", "depends on the data"),
        ("return np.where(m)", "np.where(m, a, b)"),
        ("v[k] = 1; return v", "one constant list"),
        ("u *= 1.5; return u", "write `u = u * 1.5`"),
        ("return u + 300", "300 does not fit u8"),
        ("z = x if x.max() > 0 else y; z[0] = 1; return x", "x shares memory"),
        ("z = x.T; x[0] = 1; return z", "z shares memory"),
        ("z = np.flip(m=x); z[0] = 0; return x", "x shares memory"),
        ("z = np.ascontiguousarray(x[:, ::2]); z[0] = 0; return x", "x shares memory"),
        ("np.add(x, 1, out=y[:1]); return y", "cannot broadcast"),
        ("t = x[m]; np.clip(t, 0, 1, out=t); return t.sum()", "depends on the data"),
        ("return np.gradient(v, np.cumsum(v))", "not coordinates"),
        ("return np.fft.fft2(rgb, axes=(0, 1, 2)).real", "takes two axes"),
        ("return np.fft.fft2(x, s=(-1, 4)).real", "must be positive"),
        ("z = x.reshape(-1); z[0] = 1; return x", "x shares memory"),
        ("if u.max() > 1:\n    u = u / 255\nreturn u", "f64[u.shape[0], u.shape[1]] on one side and u8"),
        ("if x.max() > 1:\n    raise ValueError('big')\nreturn x", "before the call"),
        ("for row in range(x.size):\n    x[row] = 0\nreturn x", "work on whole tensors"),
    ],
)
def test_what_is_refused(body, phrase):
    text, arguments = function_of(body)
    with pytest.raises(tdsl.Error) as caught:
        run(text, *arguments)
    assert phrase in str(caught.value)


@pytest.mark.parametrize("expression", ["u / 255", "u.mean()", "np.sqrt(k)", "x * np.sqrt(2)", "x - np.array([0.5])"])
def test_an_f64_that_nobody_asked_for_is_not_returned(expression):
    text, arguments = function_of(f"return {expression}")
    with pytest.raises(tdsl.Error, match=r'(?s)makes this result f64.*astype\("float32"\)`.*on line 5'):
        run(text.replace("np.float64", "pass"), *arguments)


def test_methods_and_updates_need_no_import():
    x = INPUTS["x"]
    assert_agrees(run("def f(x):\n    y = x.T\n    y += 1\n    return y.mean(axis=0), x", x), ((x.T + 1).mean(0), x))


def test_a_product_is_one_chain_of_fused_multiply_adds():
    a, b = np.float32([[1, 1 + 2**-12, 2**-30]]), np.float32([[-1], [1 + 2**-12], [1]])
    assert run("def f(a, b): return a @ b", a, b).item() == 2**-11 + 2**-24 + 2**-30


SPECIAL = [0.0, -0.0, 1.0, -1.0, 2.0, -3.0, 0.5, 5e-324, 1e-300, 709.7, 710.4, -745.0, 1e308, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize(
    "name",
    [
        "exp",
        "exp2",
        "expm1",
        "log",
        "log2",
        "log10",
        "log1p",
        "sin",
        "cos",
        "tan",
        "arcsin",
        "arccos",
        "arctan",
        "sinh",
        "cosh",
        "tanh",
    ],
)
def test_f64_math_is_within_four_ulp(name):
    x = np.concatenate([SPECIAL, rng.standard_normal(3000) * 10 ** rng.uniform(-3, 2.5, 3000)])
    check_ulp(name, x[x != 1e308] if name in ("sin", "cos", "tan") else x)


@pytest.mark.parametrize("name", ["power", "arctan2", "hypot"])
def test_f64_math_of_two_operands_is_within_four_ulp(name):
    pairs = zip(np.meshgrid(SPECIAL, SPECIAL), (rng.uniform(-1, 9, 2000), rng.uniform(-20, 20, 2000)))
    check_ulp(name, *(np.concatenate([grid.ravel(), drawn]) for grid, drawn in pairs))


def check_ulp(name, *operands):
    names = ", ".join("ab"[: len(operands)])
    result = run(f"import numpy as np\ndef f({names}): return np.{name}({names})", *operands)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(*(x.astype(np.longdouble) for x in operands)).astype(np.float64)
    numbers = ~np.isnan(expected)
    assert (np.isnan(result) != numbers).all()
    assert np.abs(result.view(np.int64) - expected.view(np.int64))[numbers].max() <= 4


ARGUMENTS = [
    *INPUTS,
    *[
        "0",
        "1",
        "-1",
        "2",
        "0.5",
        "None",
        "True",
        "'a'",
        "()",
        "(0,1)",
        "[1,2,0]",
        "[[1.5],[2]]",
        "np.uint8",
        "x[m]",
        "x[0,0]",
        "len(x)",
        "abs",
    ],
]


def test_calls_at_random_agree_or_are_refused():
    """Whatever the arguments: never a crash, and never a result other than NumPy's."""
    draw, compared = random.Random(0), 0
    names = [name.removeprefix("np_") for name in numpy_library().names if re.match("np_(?!empty)", name)]
    for _ in range(600):
        name = re.sub("^(linalg|fft)_", r"\1.", draw.choice(names)).replace("sliding", "lib.stride_tricks.sliding")
        call = f"np.{name}({', '.join(draw.choices(ARGUMENTS, k=draw.choice([1, 1, 2, 2, 3])))})"
        text, arguments = function_of(f"return {call}")
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(tdsl.Error):
            result = run(text, *arguments)
            try:
                expected = eval(call, {"np": np, **copy.deepcopy(INPUTS)})
            except (TypeError, ValueError, IndexError, OverflowError):
                continue
            assert_agrees(result, expected)
            compared += 1
    assert compared > 100
