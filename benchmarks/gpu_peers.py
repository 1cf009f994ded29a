"""The workloads in PyTorch. Each has one form or several; all run eagerly and compiled, and the fastest counts."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Form = Callable[..., Any]


def quantized(real: Tensor, scale: float, offset: int, dtype: torch.dtype) -> Tensor:
    limits = torch.iinfo(dtype)
    return (torch.round(real / scale) + offset).clamp(limits.min, limits.max).to(dtype)


def real(codes: Tensor, scale: float, offset: int) -> Tensor:
    return (codes.float() - offset) * scale


def by_padding(img: Tensor, width: int = 1) -> Tensor:
    return functional.pad(img[None], (width,) * 4, mode="replicate")[0]


def by_joining(img: Tensor, width: int = 1) -> Tensor:
    wide = torch.cat([img[:, :1].expand(-1, width), img, img[:, -1:].expand(-1, width)], 1)
    return torch.cat([wide[:1].expand(width, -1), wide, wide[-1:].expand(width, -1)])


def gaussian(img: Tensor, pad: Form) -> Tensor:
    p = pad(img).short()
    rows = p[:, :-2] + 2 * p[:, 1:-1] + p[:, 2:]
    return ((rows[:-2] + 2 * rows[1:-1] + rows[2:] + 8) >> 4).byte()


def sobel(img: Tensor, pad: Form) -> Tensor:
    p = pad(img).short()
    smooth, slope = p[:, :-2] + 2 * p[:, 1:-1] + p[:, 2:], p[:, 2:] - p[:, :-2]
    return ((slope[:-2] + 2 * slope[1:-1] + slope[2:]).abs() + (smooth[2:] - smooth[:-2]).abs()).clamp(max=255).byte()


def preprocess(img: Tensor, mean: Tensor, inv_std: Tensor) -> Tensor:
    x = functional.pad(((img.float() - mean) * inv_std).permute(2, 0, 1), (0, 0, 4, 4))
    return quantized(x, 0.02, -3, torch.int8).contiguous()


def letterbox(bgr: Tensor, side: int = 640) -> Tensor:
    h, w = (n * side // max(bgr.shape[:2]) for n in bgr.shape[:2])
    top, left = (side - h) // 2, (side - w) // 2
    rgb = functional.interpolate(bgr.permute(2, 0, 1)[None].float(), (h, w), mode="bilinear")[0].flip(0)
    framed = functional.pad(rgb, (left, side - w - left, top, side - h - top), value=114)
    return quantized(framed * (1 / 255), 1 / 255, -128, torch.int8).contiguous()


def nv12_to_rgb(luma: Tensor, chroma: Tensor) -> Tensor:
    h, w = luma.shape
    y = (luma.view(h // 2, 2, w // 2, 2).int() - 16) * 298
    u, v = (chroma[:, None, :, None].int() - 128).unbind(-1)
    planes = (y + 409 * v, y - 100 * u - 208 * v, y + 516 * u)
    return torch.stack([((plane + 128) >> 8).clamp(0, 255).byte() for plane in planes], -1).view(h, w, 3)


def develop_raw10(packed: Tensor, black: int, gamma: Tensor) -> tuple[Tensor, Tensor]:
    shifts = 2 * torch.arange(4, device=packed.device, dtype=torch.int16)
    samples = (packed[..., :4].short() << 2) | ((packed[..., 4:].short() >> shifts) & 3)
    raw = (samples.flatten(1) - black).clamp(min=0)
    p = functional.pad(raw[None], (1, 1, 1, 1), mode="reflect")[0]
    across, down = p[1:-1, :-2] + p[1:-1, 2:], p[:-2, 1:-1] + p[2:, 1:-1]
    cross, corners = (across + down + 2) >> 2, (p[:-2, :-2] + p[:-2, 2:] + p[2:, :-2] + p[2:, 2:] + 2) >> 2
    across, down = (across + 1) >> 1, (down + 1) >> 1
    odd_row, odd_column = (torch.arange(n, device=raw.device) % 2 == 1 for n in raw.shape)

    def mosaic(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
        return torch.where(odd_row[:, None], torch.where(odd_column, d, c), torch.where(odd_column, b, a))

    planes = [mosaic(raw, across, down, corners), mosaic(cross, raw, raw, cross), mosaic(corners, down, across, raw)]
    return torch.stack([gamma[plane.int()] for plane in planes], -1), torch.stack([plane.sum() for plane in planes])


def residual(x: Tensor, skip: Tensor) -> Tensor:
    total = quantized(real(x, 0.05, -10) + real(skip, 0.04, 7), 0.06, -30, torch.int8)
    return quantized(real(total, 0.06, -30).clamp(0, 6), 0.06, -30, torch.int8)


def decode_boxes(box: Tensor, classes: Tensor, stride: float) -> tuple[Tensor, Tensor, Tensor]:
    count = partial(torch.arange, device=box.device, dtype=torch.float32)
    reach = (real(box, 0.08, -20).softmax(1) * count(16)[:, None, None]).sum(1)
    cx, cy = count(box.shape[3]) + 0.5, (count(box.shape[2]) + 0.5)[:, None]
    corners = torch.stack((cx - reach[0], cy - reach[1], cx + reach[2], cy + reach[3]), -1)
    best, which = classes.max(0)
    return corners * stride, real(best, 0.1, 60).sigmoid(), which.int()


def mix_audio(tracks: Tensor, gains: Tensor) -> tuple[Tensor, Tensor]:
    scaled = (tracks.int() * gains.int()[:, None, None] + 16384) >> 15
    mixed = scaled.sum(0, dtype=torch.int32).clamp(-32768, 32767).short()
    return mixed, mixed.int().abs().max()


PEERS: dict[str, list[Form]] = {
    "sub_f32": [lambda a, b: a - b],
    "sub_u8": [lambda a, b: torch.maximum(a, b) - b],
    "sub_q8": [lambda a, b: quantized(real(a, 0.02, 120) - real(b, 0.03, 135), 0.05, 128, torch.uint8)],
    "sub_mean": [lambda img, mean: img - mean],
    "cast_u8": [lambda x: x.clamp(0, 255).byte()],
    "cast_f16": [lambda x: x.half()],
    "exp_f32": [lambda x: x.exp()],
    "log_f32": [lambda x: x.log()],
    "sin_f32": [lambda x: x.sin()],
    "rsqrt_f32": [lambda x: x.rsqrt()],
    "tile_narrow": [lambda x: x.repeat(2, 2, 4)],
    "tile_wide": [lambda x: x.repeat(2, 2)],
    "pad_replicate": [lambda img: by_padding(img, 3), lambda img: by_joining(img, 3)],
    "preprocess": [preprocess],
    "gaussian": [lambda img: gaussian(img, by_padding), lambda img: gaussian(img, by_joining)],
    "sobel": [lambda img: sobel(img, by_padding), lambda img: sobel(img, by_joining)],
    "swish_bias": [lambda x, bias: functional.silu(x) + bias],
    "gelu_f32": [lambda x: functional.gelu(x)],
    "softmax_rows": [lambda x: x.softmax(-1)],
    **{form.__name__: [form] for form in (letterbox, nv12_to_rgb, develop_raw10, residual, decode_boxes, mix_audio)},
}
