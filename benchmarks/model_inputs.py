"""What each model of `models.py` is timed on. No kernel's time depends on the values, so they are random."""

from collections.abc import Callable

import numpy as np

Inputs = list[np.ndarray]


def _normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def image(height: int, width: int) -> Callable[[], Inputs]:
    return lambda: [_normal(1, 3, height, width)]


def tokens() -> Inputs:
    words = np.random.default_rng(0).integers(1000, 30000, (1, 128))
    return [words, np.ones_like(words), np.zeros_like(words)]


def sound() -> Inputs:
    return [_normal(1, 576) / 10, _normal(2, 1, 128) / 10, np.array(16000)]


def long_sound() -> Inputs:
    return [_normal(128, 576) / 10, _normal(1, 1, 128) / 10, _normal(1, 1, 128) / 10]


INPUTS: dict[str, Callable[[], Inputs]] = {
    "resnet18": image(224, 224),
    "resnet18_int8": image(224, 224),
    "minilm": tokens,
    "minilm_int8": tokens,
    "ppocr_cls": image(48, 192),
    "ppocr_cls_int8": image(48, 192),
    "ppocr_rec": image(48, 320),
    "silero_vad": sound,
    "silero_seq": long_sound,
}
