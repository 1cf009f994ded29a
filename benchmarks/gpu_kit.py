"""What a table in `gpu_tables/` is written with.

    add(name, source, inputs, *forms, tolerance=0)

`source` defines `f`, and each form is a way to do the same in eager PyTorch. The fastest form counts.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as nn

__all__ = [  # noqa: RUF022
    "add", "close", "f16", "f32", "u8", "s16", "s32", "s64", "nhwc", "oihw",
    "Tensor", "cache", "nn", "partial", "torch",
]  # fmt: skip

Form = Callable[..., Any]


class Input(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]
    low: float
    high: float
    view: Form = lambda whole: whole

    def random(self, device: str) -> Tensor:
        whole = torch.empty(self.shape, dtype=self.dtype, device=device)
        if self.dtype.is_floating_point:
            return whole.uniform_(self.low, self.high)
        return whole.random_(int(self.low), int(self.high))

    def __getitem__(self, index: Any) -> "Input":  # type: ignore[override]
        return self._replace(view=lambda whole: whole[index])

    def permuted(self, *axes: int) -> "Input":
        return self._replace(view=lambda whole: whole.permute(axes))


def _input(dtype: torch.dtype, *shape: int, low: float = -1, high: float = 1) -> Input:
    return Input(dtype, shape, low, high)


f16, f32 = partial(_input, torch.float16), partial(_input, torch.float32)
u8, s16 = partial(_input, torch.uint8, low=0, high=256), partial(_input, torch.int16, low=-32768, high=32768)
s32, s64 = partial(_input, torch.int32, low=-(2**30), high=2**30), partial(_input, torch.int64)


class Program(NamedTuple):
    source: str
    inputs: list[Any]
    forms: tuple[Form, ...]
    tolerance: float


PROGRAMS: dict[str, Program] = {}


def add(name: str, source: str, inputs: list[Any], *forms: Form, tolerance: float = 0) -> None:
    PROGRAMS[name] = Program(source, inputs, forms, tolerance)


close = partial(add, tolerance=1e-5)


def nhwc(function: Form, x: Tensor, *arguments: Any, **keywords: Any) -> Any:
    """An image function on channels-last data. Neither side is copied."""
    return function(x.permute(0, 3, 1, 2), *arguments, **keywords).permute(0, 2, 3, 1)


@cache
def oihw(weights: Tensor) -> Tensor:
    """Depthwise weights in PyTorch's layout, made once as a model would."""
    return weights.permute(2, 0, 1)[:, None].contiguous(memory_format=torch.channels_last)
