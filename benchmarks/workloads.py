"""The jobs in examples/workloads, with their inputs at each size."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
SOURCES = Path(__file__).resolve().parent.parent / "examples" / "workloads"
SIZES = ("small", "small-odd", "large", "large-odd")

# A height and width for each of SIZES. They come to about 64K elements, and to 16M or a 4K image.
PLANE = ((256, 256), (255, 257), (4096, 4096), (4095, 4097))
QUARTER_PLANE = ((128, 128), (127, 129), (2048, 2048), (2047, 2049))
FRAME = ((128, 160), (127, 171), (2160, 3840), (2159, 3839))
CELLED_FRAME = ((128, 160), (126, 174), (2160, 3840), (2158, 3838))  # 2x2 cells, an odd number of them
VIDEO = ((720, 1280), (719, 1277), (2160, 3840), (2159, 3839))  # for a result of fixed size
TILE = ((32, 48), (32, 43), (512, 672), (512, 683))
FEATURES = ((48, 56), (53, 51), (832, 832), (835, 837))
GRID = ((16, 32), (19, 23), (320, 352), (341, 343))
TRACKS = ((8, 4096), (8, 4099), (8, 1 << 20), (8, (1 << 20) + 3))

_random = np.random.default_rng(0)


def integers(dtype: Any, *shape: int) -> Array:
    return np.asarray(_random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True))


def u8(*shape: int) -> Array:
    return integers(np.uint8, *shape)


def s8(*shape: int) -> Array:
    return integers(np.int8, *shape)


def f32(low: float, high: float, *shape: int) -> Array:
    return _random.random(shape, np.float32) * (high - low) + low


class Workload(NamedTuple):
    file: str
    shapes: tuple[tuple[int, int], ...]
    arguments: Callable[[int, int], tuple[Any, ...]]
    tolerance: tuple[float, float] = (0, 0)  # absolute and relative, from NumPy's result
    peers_round: bool = False  # a peer may be one step off, as when it works in fixed point

    def inputs(self, size: str) -> tuple[Any, ...]:
        return self.arguments(*self.shapes[SIZES.index(size)])


CLOSE = (1e-6, 2e-6)
WORKLOADS = {
    "sub_f32": Workload("operators", PLANE, lambda h, w: (f32(-9, 9, h, w), f32(-9, 9, h, w))),
    "sub_u8": Workload("operators", PLANE, lambda h, w: (u8(h, w), u8(h, w))),
    "sub_q8": Workload("operators", PLANE, lambda h, w: (u8(h, w), u8(h, w))),
    "sub_mean": Workload("operators", FRAME, lambda h, w: (f32(0, 255, h, w, 3), f32(100, 130, 3))),
    "cast_u8": Workload("operators", PLANE, lambda h, w: (f32(-50, 300, h, w),), peers_round=True),
    "cast_f16": Workload("operators", PLANE, lambda h, w: (f32(-6e4, 6e4, h, w),)),
    "exp_f32": Workload("operators", PLANE, lambda h, w: (f32(-20, 20, h, w),), CLOSE),
    "log_f32": Workload("operators", PLANE, lambda h, w: (f32(1e-3, 100, h, w),), CLOSE),
    "sin_f32": Workload("operators", PLANE, lambda h, w: (f32(-100, 100, h, w),), CLOSE),
    "rsqrt_f32": Workload("operators", PLANE, lambda h, w: (f32(1e-3, 100, h, w),), CLOSE),
    "tile_narrow": Workload("operators", TILE, lambda h, w: (u8(h, w, 3),)),
    "tile_wide": Workload("operators", QUARTER_PLANE, lambda h, w: (f32(-9, 9, h, w),)),
    "pad_replicate": Workload("operators", PLANE, lambda h, w: (u8(h, w),)),
    "refill_border": Workload("operators", PLANE, lambda h, w: (u8(h + 6, w + 6),)),
    "preprocess": Workload(
        "fused", FRAME, lambda h, w: (u8(h, w, 3), f32(100, 130, 3), f32(0.016, 0.018, 3)), peers_round=True
    ),
    "gaussian": Workload("fused", PLANE, lambda h, w: (u8(h, w),)),
    "sobel": Workload("fused", PLANE, lambda h, w: (u8(h, w),)),
    "swish_bias": Workload("fused", PLANE, lambda h, w: (f32(-9, 9, h, w), f32(-1, 1, w)), CLOSE),
    "gelu_f32": Workload("fused", PLANE, lambda h, w: (f32(-6, 6, h, w),), CLOSE),
    "softmax_rows": Workload("fused", PLANE, lambda h, w: (f32(-9, 9, h, w),), (0, 1e-5)),
    "letterbox": Workload("pipelines", VIDEO, lambda h, w: (u8(h, w, 3),), peers_round=True),
    "nv12_to_rgb": Workload(
        "pipelines", CELLED_FRAME, lambda h, w: (u8(h, w).clip(16, 235), u8(h // 2, w // 2, 2)), peers_round=True
    ),
    "develop_raw10": Workload("pipelines", CELLED_FRAME, lambda h, w: (u8(h, w // 4, 5), 64, np.sort(u8(1024)))),
    "residual": Workload("pipelines", FEATURES, lambda h, w: (s8(1, h, w, 24), s8(1, h, w, 24)), (1, 0)),
    "decode_boxes": Workload("pipelines", GRID, lambda h, w: (s8(4, 16, h, w), s8(80, h, w), 8.0), (1e-3, 1e-5)),
    "mix_audio": Workload("pipelines", TRACKS, lambda k, n: (integers(np.int16, k, n, 2), integers(np.int16, k))),
}
IN_PLACE = "refill_border"  # its result is its argument, and its time goes by the border, so it is reported apart
MEMORY_BOUND = ("sub_f32", "sub_u8", "sub_mean", "cast_u8", "cast_f16", "tile_narrow", "tile_wide", "pad_replicate")


def aligned(shape: tuple[int, ...], dtype: Any) -> Array:
    """An array that starts on a cache line, so that no contender's time depends on the allocator's luck."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


def aligned_copy(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    copy = aligned(value.shape, value.dtype)
    copy[...] = value
    return copy


def agrees(got: Array, expected: Array, absolute: float, relative: float) -> bool:
    if got.dtype.kind == "f" and (absolute or relative):
        return bool((np.abs(got - expected) <= absolute + relative * np.abs(expected)).all())
    if absolute:
        return bool(np.abs(np.subtract(got, expected, dtype=np.int32)).max() <= absolute)
    return np.array_equal(got, expected)
