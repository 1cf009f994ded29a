"""Thirty functions as people write them for NumPy. They were written before tdsl could run any, so keep them as is."""

import numpy as np

MEAN = np.array([0.485, 0.456, 0.406], dtype=np.float32)
STD = np.array([0.229, 0.224, 0.225], dtype=np.float32)
GAMMA_TABLE = (255 * (np.arange(256) / 255) ** (1 / 2.2)).astype(np.uint8)
SEPIA = np.array([[0.393, 0.769, 0.189], [0.349, 0.686, 0.168], [0.272, 0.534, 0.131]], dtype=np.float32)
WINDOW = np.hanning(400).astype(np.float32)
EPS = 1e-6


# Images


def imagenet_input(img):
    x = img.astype(np.float32) / 255.0
    x = (x - MEAN) / STD
    return np.expand_dims(x.transpose(2, 0, 1), 0)


def to_gray(rgb):
    return np.dot(rgb[..., :3], [0.299, 0.587, 0.114]).astype(np.uint8)


def brightness_contrast(img, alpha=1.2, beta=10):
    out = img.astype(np.float32) * alpha + beta
    return np.clip(out, 0, 255).astype(np.uint8)


def gamma_lookup(img):
    return GAMMA_TABLE[img]


def sepia(img):
    toned = img.astype(np.float32) @ SEPIA.T
    return toned.clip(0, 255).astype("uint8")


def alpha_blend(foreground, background):
    alpha = foreground[:, :, 3:4] / 255.0
    blended = foreground[:, :, :3] * alpha + background * (1 - alpha)
    return blended.round().astype(np.uint8)


def sobel_magnitude(gray):
    p = np.pad(gray.astype(np.float32), 1, mode="edge")
    gx = (p[:-2, 2:] + 2 * p[1:-1, 2:] + p[2:, 2:]) - (p[:-2, :-2] + 2 * p[1:-1, :-2] + p[2:, :-2])
    gy = (p[2:, :-2] + 2 * p[2:, 1:-1] + p[2:, 2:]) - (p[:-2, :-2] + 2 * p[:-2, 1:-1] + p[:-2, 2:])
    return np.sqrt(gx**2 + gy**2)


def box_blur(img):
    h, w = img.shape
    padded = np.pad(img, ((1, 1), (1, 1)), mode="reflect")
    out = np.zeros((h, w), dtype=np.float32)
    for dy in range(3):
        for dx in range(3):
            out += padded[dy : dy + h, dx : dx + w]
    return out / 9


def green_screen(img, backdrop):
    r, g, b = img[..., 0], img[..., 1], img[..., 2]
    mask = (g > 100) & (g > r) & (g > b)
    out = img.copy()
    out[mask] = backdrop[mask]
    return out


def downsample(img):
    h, w, c = img.shape
    img = img[: h // 2 * 2, : w // 2 * 2]
    return img.reshape(h // 2, 2, w // 2, 2, c).mean(axis=(1, 3)).astype(np.uint8)


def equalize(gray):
    hist = np.bincount(gray.ravel(), minlength=256)
    cdf = hist.cumsum()
    lut = (cdf * 255 / cdf[-1]).astype(np.uint8)
    return lut[gray]


def psnr(a, b):
    mse = np.mean((a.astype(np.float64) - b.astype(np.float64)) ** 2)
    return 10 * np.log10(255.0**2 / mse)


# Audio


def pcm_to_mono(pcm):
    samples = pcm.astype(np.float32) / 32768.0
    return samples.mean(axis=1)


def float_to_pcm(audio):
    peak = np.max(np.abs(audio))
    audio = audio / max(peak, 1e-8)
    return (audio * 32767).astype(np.int16)


def pre_emphasis(signal, coefficient=0.97):
    return np.append(signal[0], signal[1:] - coefficient * signal[:-1])


def mu_law(x, mu=255):
    y = np.sign(x) * np.log1p(mu * np.abs(x)) / np.log1p(mu)
    return ((y + 1) / 2 * mu + 0.5).astype(np.int32)


def frame_energy_db(frames):
    windowed = frames * WINDOW
    rms = np.sqrt(np.mean(np.square(windowed), axis=-1))
    return 20 * np.log10(np.maximum(rms, 1e-5))


def fade_in(audio):
    ramp = np.linspace(0, 1, len(audio), dtype=np.float32)
    return audio * ramp


def zero_crossing_rate(frames):
    crossings = np.abs(np.diff(np.sign(frames), axis=1)) > 0
    return crossings.sum(axis=1) / frames.shape[1]


# Boxes


def xywh_to_xyxy(x):
    y = np.empty_like(x)
    y[..., 0] = x[..., 0] - x[..., 2] / 2
    y[..., 1] = x[..., 1] - x[..., 3] / 2
    y[..., 2] = x[..., 0] + x[..., 2] / 2
    y[..., 3] = x[..., 1] + x[..., 3] / 2
    return y


def pairwise_iou(a, b):
    area_a = (a[:, 2] - a[:, 0]) * (a[:, 3] - a[:, 1])
    area_b = np.prod(b[:, 2:] - b[:, :2], axis=1)
    top_left = np.maximum(a[:, None, :2], b[:, :2])
    bottom_right = np.minimum(a[:, np.newaxis, 2:], b[:, 2:])
    wh = np.clip(bottom_right - top_left, a_min=0, a_max=None)
    inter = wh[:, :, 0] * wh[:, :, 1]
    return inter / (area_a[:, None] + area_b - inter + EPS)


def decode_boxes(loc, priors, variances=(0.1, 0.2)):
    boxes = np.concatenate(
        (
            priors[:, :2] + loc[:, :2] * variances[0] * priors[:, 2:],
            priors[:, 2:] * np.exp(loc[:, 2:] * variances[1]),
        ),
        axis=1,
    )
    boxes[:, :2] -= boxes[:, 2:] / 2
    boxes[:, 2:] += boxes[:, :2]
    return boxes


def clip_boxes(boxes, width=640, height=480):
    boxes = boxes.copy()
    boxes[:, [0, 2]] = boxes[:, [0, 2]].clip(0, width)
    boxes[:, [1, 3]] = boxes[:, [1, 3]].clip(0, height)
    return boxes


def confident_boxes(predictions, threshold=0.25):
    scores = predictions[:, 4:].max(axis=1)
    return predictions[scores > threshold, :4]


# Normalization


def softmax(x, axis=-1):
    e = np.exp(x - np.max(x, axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


def layer_norm(x, gamma, beta, eps=1e-5):
    mean = x.mean(-1, keepdims=True)
    var = x.var(-1, keepdims=True)
    return gamma * (x - mean) / np.sqrt(var + eps) + beta


def l2_normalize(embeddings):
    norms = np.linalg.norm(embeddings, axis=1, keepdims=True)
    return embeddings / np.clip(norms, 1e-12, None)


def min_max_scale(depth):
    lo, hi = depth.min(), depth.max()
    return ((depth - lo) / (hi - lo) * 255).astype(np.uint8)


def gelu(x):
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def robust_scale(x):
    lo, hi = np.percentile(x, [2, 98])
    return np.clip((x - lo) / (hi - lo), 0, 1)
