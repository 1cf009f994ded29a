"""Thirty everyday NumPy functions, by a model that had seen neither tdsl nor its manual."""

import numpy as np

IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], dtype=np.float32)
IMAGENET_STD = np.array([0.229, 0.224, 0.225], dtype=np.float32)
EPS = 1e-8
SAMPLE_RATE = 16000
MAX_LOG_SCALE = np.log(1000.0 / 16)


# Images


def _to_uint8(img):
    return np.clip(img, 0, 255).round().astype(np.uint8)


def rgb_to_gray(img):
    r, g, b = img[..., 0], img[..., 1], img[..., 2]
    return _to_uint8(0.299 * r + 0.587 * g + 0.114 * b)


def preprocess_image(img, size=32):
    h, w = img.shape[:2]
    top, left = (h - size) // 2, (w - size) // 2
    x = img[top : top + size, left : left + size, ::-1].astype(np.float32) / 255.0
    x = (x - IMAGENET_MEAN) / IMAGENET_STD
    return np.ascontiguousarray(x.transpose(2, 0, 1))[None]


def adjust_gamma(img, gamma=2.2):
    table = ((np.arange(256) / 255.0) ** (1.0 / gamma) * 255).astype(np.uint8)
    return table[img]


def overlay_mask(img, mask, color=(255, 0, 0), alpha=0.4):
    out = img.astype(np.float32)
    out[mask] = (1 - alpha) * out[mask] + alpha * np.array(color)
    return _to_uint8(out)


def pad_to_square(img, fill=114):
    h, w, c = img.shape
    side = max(h, w)
    canvas = np.full((side, side, c), fill, dtype=img.dtype)
    top, left = (side - h) // 2, (side - w) // 2
    canvas[top : top + h, left : left + w] = img
    return canvas


def sobel_magnitude(gray):
    p = np.pad(gray, 1, mode="edge")
    gx = (p[:-2, 2:] + 2 * p[1:-1, 2:] + p[2:, 2:]) - (p[:-2, :-2] + 2 * p[1:-1, :-2] + p[2:, :-2])
    gy = (p[2:, :-2] + 2 * p[2:, 1:-1] + p[2:, 2:]) - (p[:-2, :-2] + 2 * p[:-2, 1:-1] + p[:-2, 2:])
    return np.hypot(gx, gy)


def downsample(img, factor=2):
    h, w = img.shape[0] // factor, img.shape[1] // factor
    blocks = img[: h * factor, : w * factor].reshape(h, factor, w, factor, -1)
    return blocks.mean(axis=(1, 3)).astype(img.dtype)


def vignette(img, strength=0.5):
    h, w = img.shape[:2]
    yy, xx = np.meshgrid(np.linspace(-1, 1, h), np.linspace(-1, 1, w), indexing="ij")
    falloff = 1 - strength * (xx**2 + yy**2) / 2
    return _to_uint8(img * falloff[:, :, np.newaxis])


# Audio


def pcm16_to_mono(pcm):
    audio = pcm.astype(np.float32) / 32768.0
    if audio.ndim == 2:
        audio = audio.mean(axis=1)
    return audio


def float_to_pcm16(audio, gain_db=0.0):
    audio = audio * 10 ** (gain_db / 20)
    return (np.clip(audio, -1.0, 1.0) * np.iinfo(np.int16).max).astype(np.int16)


def preemphasis(signal, coeff=0.97):
    emphasized = signal[1:] - coeff * signal[:-1]
    return np.append(signal[0], emphasized)


def apply_fade(audio, fade_ms=20, sr=SAMPLE_RATE):
    n = int(sr * fade_ms / 1000)
    ramp = np.linspace(0.0, 1.0, n, dtype=np.float32)
    out = audio.copy()
    out[:n] *= ramp
    out[-n:] *= ramp[::-1]
    return out


def frame_features(audio, frame_len=256):
    n_frames = len(audio) // frame_len
    frames = audio[: n_frames * frame_len].reshape(n_frames, frame_len)
    rms = np.sqrt(np.mean(frames**2, axis=1))
    zcr = np.mean(np.diff(np.sign(frames), axis=1) != 0, axis=1)
    return 20 * np.log10(np.maximum(rms, EPS)), zcr


def mu_law_encode(audio, channels=256):
    mu = channels - 1
    compressed = np.sign(audio) * np.log1p(mu * np.abs(audio)) / np.log1p(mu)
    return ((compressed + 1) / 2 * mu + 0.5).astype(np.int64)


def _rms(x):
    return np.sqrt(np.mean(np.square(x)))


def mix_at_snr(speech, noise, snr_db=10.0):
    gain = _rms(speech) / (_rms(noise) * 10 ** (snr_db / 20) + EPS)
    mix = speech + gain * noise[: len(speech)]
    peak = np.abs(mix).max()
    if peak > 1.0:
        mix /= peak
    return mix


# Bounding boxes


def box_area(boxes):
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def xywh_to_xyxy(boxes):
    out = np.empty_like(boxes)
    out[..., :2] = boxes[..., :2] - boxes[..., 2:] / 2
    out[..., 2:] = boxes[..., :2] + boxes[..., 2:] / 2
    return out


def xyxy_to_yolo(boxes, width, height):
    x1, y1, x2, y2 = boxes.T
    cx, cy = (x1 + x2) / 2, (y1 + y2) / 2
    return np.stack([cx / width, cy / height, (x2 - x1) / width, (y2 - y1) / height], axis=1)


def pairwise_iou(a, b):
    lt = np.maximum(a[:, None, :2], b[None, :, :2])
    rb = np.minimum(a[:, None, 2:], b[None, :, 2:])
    inter = (rb - lt).clip(min=0).prod(axis=2)
    return inter / (box_area(a)[:, None] + box_area(b) - inter + EPS)


def clip_boxes(boxes, width, height):
    boxes = boxes.copy()
    boxes[:, 0::2] = boxes[:, 0::2].clip(0, width)
    boxes[:, 1::2] = boxes[:, 1::2].clip(0, height)
    return boxes


def hflip_boxes(boxes, width):
    flipped = boxes.copy()
    flipped[:, [0, 2]] = width - boxes[:, [2, 0]]
    return flipped


def decode_boxes(anchors, deltas):
    wh = anchors[:, 2:] - anchors[:, :2]
    centers = anchors[:, :2] + 0.5 * wh
    pred_centers = centers + deltas[:, :2] * wh
    pred_wh = wh * np.exp(np.minimum(deltas[:, 2:], MAX_LOG_SCALE))
    return np.hstack([pred_centers - pred_wh / 2, pred_centers + pred_wh / 2])


def filter_detections(boxes, scores, threshold=0.5, min_area=50):
    labels = scores.argmax(axis=1)
    conf = scores.max(axis=1)
    keep = (conf > threshold) & (box_area(boxes) >= min_area)
    return boxes[keep], conf[keep], labels[keep]


# Normalization


def softmax(x, axis=-1, temperature=1.0):
    x = x / temperature
    e = np.exp(x - np.max(x, axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


def layer_norm(x, gamma, beta, eps=1e-5):
    mean = x.mean(-1, keepdims=True)
    var = x.var(-1, keepdims=True)
    return gamma * (x - mean) / np.sqrt(var + eps) + beta


def l2_normalize(x, axis=1):
    norm = np.linalg.norm(x, axis=axis, keepdims=True)
    return x / np.maximum(norm, 1e-12)


def standardize(x):
    mean, std = x.mean(axis=0), x.std(axis=0)
    std[std == 0] = 1.0
    return (x - mean) / std, mean, std


def minmax_scale(x, low=0.0, high=1.0):
    x = np.asarray(x, dtype=np.float32)
    scaled = (x - x.min()) / (x.max() - x.min() + EPS)
    return scaled * (high - low) + low


def group_norm(x, groups=4, eps=1e-5):
    n, c, h, w = x.shape
    g = x.reshape(n, groups, -1)
    g = (g - g.mean(axis=2, keepdims=True)) / np.sqrt(g.var(axis=2, keepdims=True) + eps)
    return g.reshape(n, c, h, w)


def nan_zscore(x, limit=3.0):
    z = (x - np.nanmean(x, axis=0)) / (np.nanstd(x, axis=0) + EPS)
    return np.clip(np.nan_to_num(z), -limit, limit)


def masked_mean_normalize(feats, lengths):
    mask = (np.arange(feats.shape[1]) < lengths[:, None])[..., None]
    mean = (feats * mask).sum(axis=1, keepdims=True) / mask.sum(axis=1, keepdims=True)
    return np.where(mask, feats - mean, 0.0).astype(feats.dtype)


def _image():
    return rng.integers(0, 256, (48, 64, 3), dtype=np.uint8)


def _audio(n=4000):
    tone = 0.5 * np.sin(2 * np.pi * 440 * np.arange(n) / SAMPLE_RATE)
    return (tone + rng.normal(0, 0.05, n)).astype(np.float32)


def _boxes(n=20):
    xy = rng.uniform(-4, 44, (n, 2))
    return np.hstack([xy, xy + rng.uniform(3, 28, (n, 2))]).astype(np.float32)


def _randn(*shape):
    return rng.standard_normal(shape, dtype=np.float32)


rng = np.random.default_rng(0)
CASES = [
    (rgb_to_gray, (_image(),)),
    (preprocess_image, (_image(),)),
    (adjust_gamma, (_image(), 1.8)),
    (overlay_mask, (_image(), rng.random((48, 64)) > 0.7)),
    (pad_to_square, (_image(),)),
    (sobel_magnitude, (rng.random((48, 64), dtype=np.float32),)),
    (downsample, (_image(),)),
    (vignette, (_image(), 0.6)),
    (pcm16_to_mono, (rng.integers(-20000, 20000, (4000, 2), dtype=np.int16),)),
    (float_to_pcm16, (_audio(), 3.0)),
    (preemphasis, (_audio(),)),
    (apply_fade, (_audio(),)),
    (frame_features, (_audio(),)),
    (mu_law_encode, (_audio(),)),
    (mix_at_snr, (_audio(), 0.1 * _randn(4000), 5.0)),
    (xywh_to_xyxy, (rng.uniform(4, 40, (20, 4)).astype(np.float32),)),
    (xyxy_to_yolo, (_boxes(), 64, 48)),
    (pairwise_iou, (_boxes(), _boxes(12))),
    (clip_boxes, (_boxes(), 64, 48)),
    (hflip_boxes, (_boxes(), 64)),
    (decode_boxes, (_boxes(), 0.2 * _randn(20, 4))),
    (filter_detections, (_boxes(), rng.random((20, 3), dtype=np.float32))),
    (softmax, (_randn(16, 10),)),
    (layer_norm, (_randn(4, 12, 64), 1 + 0.1 * _randn(64), 0.1 * _randn(64))),
    (l2_normalize, (_randn(32, 128),)),
    (standardize, (_randn(100, 8),)),
    (minmax_scale, (_randn(48, 64),)),
    (group_norm, (_randn(2, 16, 12, 16),)),
    (nan_zscore, (np.where(rng.random((100, 8)) < 0.05, np.nan, _randn(100, 8)),)),
    (masked_mean_normalize, (_randn(4, 50, 13), np.array([50, 32, 41, 18]))),
]
