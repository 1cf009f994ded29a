"""Sixty ordinary camera, audio, sensor and quantized-model programs, written from the manual alone and never timed."""

from kit import *

GOAL = 1.5

MEAN, STD = np.float32([123.675, 116.28, 103.53]), np.float32([58.395, 57.12, 57.375])
BOX5 = np.ones((5, 5), np.uint8)
SHARPEN = np.float32([[0, -1, 0], [-1, 5, -1], [0, -1, 0]])


def codes(x, scale, offset):
    return torch._make_per_tensor_quantized_tensor(x, scale, offset)


def lens_map(axis):
    """Where each pixel of a 720p frame comes from, under mild barrel distortion."""

    def make(rng):
        y, x = np.mgrid[:720, :1280]
        dx, dy = x - 639.5, y - 359.5
        k = 1 - 0.12 * (dx * dx + dy * dy) / 734**2
        return (639.5 + dx * k if axis == "x" else 359.5 + dy * k).astype(np.float32)

    return Recipe(make)


def boxes(n):
    def make(rng):
        corner = rng.uniform(0, 500, (n, 2))
        return np.hstack([corner, corner + rng.uniform(10, 140, (n, 2))]).astype(np.float32)

    return Recipe(make)


def np_raw10(p, o):
    g, v = p.reshape(len(p), -1, 5), o.reshape(len(p), -1, 4)
    for k in range(4):
        np.bitwise_or(np.left_shift(g[..., k], 2, dtype=np.uint16), (g[..., 4] >> 2 * k) & 3, out=v[..., k])
    return o


def np_pcm24(b, o):
    wide = np.zeros((len(b) // 3, 4), np.uint8)
    wide[:, 1:] = b.reshape(-1, 3)
    return np.multiply(wide.view(np.int32)[:, 0], np.float32(2**-31), out=o, dtype=np.float32)


def np_int4(p, scales, o):
    v = o.reshape(*p.shape, 2)
    np.subtract(p & 15, 8, out=v[..., 0], dtype=np.float32)
    np.subtract(p >> 4, 8, out=v[..., 1], dtype=np.float32)
    groups = o.reshape(*scales.shape, 32)
    groups *= scales[..., None]
    return o


def np_points(depth, fx, fy, cx, cy, o):
    h, w = depth.shape
    z = depth * np.float32(0.001)
    np.multiply(z, (np.arange(w, dtype=np.float32) - cx) / fx, out=o[..., 0])
    np.multiply(z, ((np.arange(h, dtype=np.float32) - cy) / fy)[:, None], out=o[..., 1])
    o[..., 2] = z
    return o


def np_iou(a, b, o):
    w = (np.minimum(a[:, 2, None], b[:, 2]) - np.maximum(a[:, 0, None], b[:, 0])).clip(0)
    w *= (np.minimum(a[:, 3, None], b[:, 3]) - np.maximum(a[:, 1, None], b[:, 1])).clip(0)
    area_a, area_b = ((v[:, 2] - v[:, 0]) * (v[:, 3] - v[:, 1]) for v in (a, b))
    return np.divide(w, area_a[:, None] + area_b - w, out=o)


def torch_iou(a, b, o):
    w = (torch.minimum(a[:, 2, None], b[:, 2]) - torch.maximum(a[:, 0, None], b[:, 0])).clamp_(min=0)
    w *= (torch.minimum(a[:, 3, None], b[:, 3]) - torch.maximum(a[:, 1, None], b[:, 1])).clamp_(min=0)
    area_a, area_b = ((v[:, 2] - v[:, 0]) * (v[:, 3] - v[:, 1]) for v in (a, b))
    return torch.div(w, (area_a[:, None] + area_b).sub_(w), out=o)


def cv_letterbox(img, o):
    o[:140] = o[500:] = 114
    cv2.resize(img, (640, 360), o[140:500])
    return o


def cv_planes(img, o):
    for plane, out, mean, std in zip(cv2.split(img)[::-1], o, MEAN.tolist(), STD.tolist()):
        cv2.addWeighted(plane, 1 / std, plane, 0, -mean / std, out, cv2.CV_32F)
    return o


def cv_split(x, o):
    cv2.split(x, list(o))
    return o


CASES = [
    # Camera: colour and layout
    Case(
        "uyvy_to_bgr",
        """
def f(frame: u8[H, W, 2]):
    y = max(cast(frame[..., 1], f32) - 16, 0) * 1.164
    u = compute((H, W), lambda r, c: cast(frame[r, c // 2 * 2, 0], f32) - 128)
    v = compute((H, W), lambda r, c: cast(frame[r, c // 2 * 2 + 1, 0], f32) - 128)
    bgr = stack((y + 2.018 * u, y - 0.391 * u - 0.813 * v, y + 1.596 * v), -1)
    return cast(round(bgr), u8)
""",
        [u8(720, 1280, 2)],
        tol=1,
        opencv=lambda x, o: cv2.cvtColor(x, cv2.COLOR_YUV2BGR_UYVY, o),
    ),
    Case(
        "bgra_roi_to_gray",
        """
def f(img: u8[H, W, 4]):
    b, g, r, a = unstack(cast(img, u16), -1)
    return cast((29 * b + 150 * g + 77 * r + 128) >> 8, u8)
""",
        [u8(1080, 1920, 4)[101:1000, 233:1634]],
        tol=1,
        opencv=lambda x, o: cv2.cvtColor(x, cv2.COLOR_BGRA2GRAY, o),
    ),
    Case(
        "rgb_to_rgb565",
        """
def f(img: u8[H, W, 3]):
    p = cast(img, u16)
    return (p[..., 0] >> 3 << 11) | (p[..., 1] >> 2 << 5) | (p[..., 2] >> 3)
""",
        [u8(800, 1280, 3)],
        opencv=lambda x, o: cv2.cvtColor(x, cv2.COLOR_RGB2BGR565, o[..., None].view(np.uint8)).view(np.uint16)[..., 0],
    ),
    Case(
        "rgb_to_hsv_float",
        """
import numpy as np

def f(img):
    r, g, b = img[..., 0], img[..., 1], img[..., 2]
    v = img.max(axis=-1)
    c = v - img.min(axis=-1)
    k = 60 / (c + 1.19e-7)
    h = np.where(v == r, (g - b) * k, np.where(v == g, (b - r) * k + 120, (r - g) * k + 240))
    return np.stack([np.where(h < 0, h + 360, h), c / (v + 1.19e-7), v], axis=-1)
""",
        [f32(480, 640, 3, lo=0)],
        tol=1e-5,
        opencv=lambda x, o: cv2.cvtColor(x, cv2.COLOR_RGB2HSV, o),
    ),
    Case(
        "premultiply_alpha",
        """
def f(img: u8[H, W, 4]):
    alpha = img[..., 3:]
    return concatenate((mul(img[..., :3], alpha, 1 / 255, rounding="to_nearest_up"), alpha), -1)
""",
        [u8(720, 1280, 4)],
        tol=1,
        opencv=lambda x, o: cv2.cvtColor(x, cv2.COLOR_RGBA2mRGBA, o),
    ),
    Case(
        "bottom_up_bgr_to_rgba",
        """
def f(img):
    return pad(img[..., ::-1], ((0, 0), (0, 0), (0, 1)), value=255)
""",
        [u8(768, 1366, 3)[::-1]],
        opencv=lambda x, o: cv2.flip(cv2.cvtColor(x[::-1], cv2.COLOR_BGR2RGBA, o), 0, o),
        opencv_view=lambda x, o: cv2.cvtColor(x, cv2.COLOR_BGR2RGBA, o),
    ),
    Case(
        "rotate_chroma_plane",
        """
import numpy as np

def f(uv):
    return np.rot90(uv, -1)
""",
        [u8(540, 960, 2)],
        opencv=lambda x, o: cv2.rotate(x, cv2.ROTATE_90_CLOCKWISE, o),
    ),
    Case(
        "unpack_mipi_raw10",
        """
def f(packed: u8[H, B]):
    groups = cast(reshape(packed, (H, B // 5, 5)), u16)
    pixels = [(groups[..., k] << 2) | ((groups[..., 4] >> 2 * k) & 3) for k in range(4)]
    return reshape(stack(pixels, -1), (H, -1))
""",
        [u8(1232, 2050)],
        numpy=np_raw10,
    ),
    Case(
        "bayer_to_four_planes",
        """
def f(raw: u16[H, W], black: f32, white: f32):
    planes = stack((raw[0::2, 0::2], raw[0::2, 1::2], raw[1::2, 0::2], raw[1::2, 1::2]))
    return max(cast(planes, f32) - black, 0) / (white - black)
""",
        [u16(1232, 1640, hi=4096), 256.0, 4095.0],
        tol=1e-6,
        torch=lambda x, b, w, o: o.copy_(F.pixel_unshuffle(x.view(torch.int16)[None], 2))
        .sub_(b)
        .clamp_(min=0)
        .div_(w - b),
        numpy=lambda x, b, w, o: np.divide(
            cv2.subtract(x, b).reshape(616, 2, 820, 2).transpose(1, 3, 0, 2),
            np.float32(w - b),
            out=o.reshape(2, 2, 616, 820),
        ).reshape(o.shape),
    ),
    Case(
        "centre_crop_to_model_input",
        """
def f(img: u8[H, W, 3]):
    rgb = cast(img[..., ::-1], f32)
    return transpose((rgb - [123.675, 116.28, 103.53]) / [58.395, 57.12, 57.375], (2, 0, 1))
""",
        [u8(720, 1280, 3)[103:616, 383:896]],
        tol=1e-6,
        numpy=lambda x, o: np.divide(
            np.subtract(x[..., ::-1].transpose(2, 0, 1), MEAN[:, None, None], out=o), STD[:, None, None], out=o
        ),
        opencv=cv_planes,
    ),
    Case(
        "model_output_to_image",
        """
import numpy as np

def f(y):
    return np.round(np.clip(y.transpose(1, 2, 0) * 127.5 + 127.5, 0, 255)).astype(np.uint8)
""",
        [f32(3, 720, 960, lo=-1.1, hi=1.1)],
        tol=1,
        opencv=lambda y, o: cv2.merge([cv2.addWeighted(p, 127.5, p, 0, 127.5, dtype=cv2.CV_8U) for p in y], o),
        torch=lambda y, o: o.copy_((y * 127.5).add_(127.5).clamp_(0, 255).round_().permute(1, 2, 0)),
    ),
    # Camera: elementwise and lookups
    Case(
        "colour_range_mask",
        """
def f(hsv: u8[H, W, 3], lo: u8[3], hi: u8[3]):
    inside = reduce_min((hsv >= lo) & (hsv <= hi), -1)
    return cast(inside, u8) * 255
""",
        [u8(720, 1280, 3), np.uint8([35, 60, 40]), np.uint8([85, 255, 255])],
        opencv=lambda x, lo, hi, o: cv2.inRange(x, lo, hi, o),
    ),
    Case(
        "background_running_average",
        """
def f(background, frame, rate):
    return background * (1 - rate) + cast(frame, f32) * rate
""",
        [f32(576, 704, lo=0, hi=255), u8(576, 704), 0.05],
        tol=1e-6,
        opencv=lambda b, x, r, o: cv2.addWeighted(b, 1 - r, x, r, 0, o, cv2.CV_32F),
        opencv_accumulate=lambda b, x, r, o: cv2.accumulateWeighted(x, put(o, b), r),
    ),
    Case(
        "flat_field_correction",
        """
def f(raw: u16[H, W], dark: u16[H, W], gain: f32[H, W]):
    return cast(round(cast(sub(raw, dark), f32) * gain), u16)
""",
        [u16(1024, 1280, hi=16384), u16(1024, 1280, hi=600), f32(1024, 1280, lo=0.8, hi=1.6)],
        tol=1,
        opencv=lambda x, d, g, o: cv2.multiply(cv2.subtract(x, d), g, o, dtype=cv2.CV_16U),
    ),
    Case(
        "portrait_matte_composite",
        """
def f(fg: u8[H, W, C], bg: u8[H, W, C], matte: f32[H, W]):
    a = matte[..., None]
    return cast(a * cast(fg, f32) + (1 - a) * cast(bg, f32) + 0.5, u8)
""",
        [u8(720, 1280, 3), u8(720, 1280, 3), f32(720, 1280, lo=0)],
        tol=1,
        opencv=lambda a, b, m, o: cv2.blendLinear(a, b, m, 1 - m, o),
    ),
    Case(
        "linear_to_srgb",
        """
def f(x: f32[H, W, 3]):
    s = select(x <= 0.0031308, 12.92 * x, 1.055 * x ** (1 / 2.4) - 0.055)
    return cast(round(s * 255), u8)
""",
        [f32(480, 640, 3, lo=0)],
        tol=1,
        numpy=lambda x, o: cv2.convertScaleAbs(
            np.where(x <= 0.0031308, 12.92 * x, 1.055 * x ** (1 / 2.4) - 0.055), o, 255
        ),
        torch=lambda x, o: o.copy_(
            torch.where(x <= 0.0031308, 12.92 * x, x.pow(1 / 2.4).mul_(1.055).sub_(0.055)).mul_(255).round_()
        ),
    ),
    Case(
        "per_channel_tone_curves",
        """
def f(img: u8[H, W, 3], curves: u8[256, 3]):
    return stack([curves[img[..., c], c] for c in range(3)], -1)
""",
        [u8(720, 1280, 3), u8(256, 3)],
        opencv=lambda x, t, o: cv2.LUT(x, t[None], o),
    ),
    Case(
        "thermal_false_colour",
        """
def f(frame: u16[H, W], palette: u8[256, 3]):
    x = cast(frame, f32)
    lo, hi = reduce_min(x), reduce_max(x)
    return palette[cast(round((x - lo) * (255 / (hi - lo))), u8)]
""",
        [
            u16(512, 640, lo=7000, hi=9000),
            np.stack([np.arange(256), np.arange(256) ** 2 // 255, 255 - np.arange(256)], -1).astype(np.uint8),
        ],
        tol=2,  # one step of the palette
        opencv=lambda x, p, o: cv2.applyColorMap(
            cv2.normalize(x, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U), p[:, None], o
        ),
    ),
    # Stencils and borders
    Case(
        "sharpen_rgb",
        """
def f(img: u8[H, W, C]):
    p = cast(pad(img, ((1, 1), (1, 1), (0, 0)), "replicate"), s16)
    return cast(5 * p[1:-1, 1:-1] - p[:-2, 1:-1] - p[2:, 1:-1] - p[1:-1, :-2] - p[1:-1, 2:], u8)
""",
        [u8(720, 1280, 3)],
        opencv=lambda x, o: cv2.filter2D(x, -1, SHARPEN, o, **EDGE),
    ),
    Case(
        "scharr_gradient_magnitude",
        """
def f(img: f32[H, W]):
    gx = separable_conv(img, (3, 10, 3), (-1, 0, 1), "reflect")
    gy = separable_conv(img, (-1, 0, 1), (3, 10, 3), "reflect")
    return sqrt(gx * gx + gy * gy)
""",
        [f32(481, 753, lo=0)],
        tol=1e-5,
        opencv=lambda x, o: cv2.magnitude(cv2.Scharr(x, -1, 1, 0), cv2.Scharr(x, -1, 0, 1), o),
    ),
    Case(
        "gaussian_blur_9_rgba",
        """
def f(img, taps: f32[9]):
    return separable_conv(img, taps, taps)
""",
        [u8(540, 960, 4), gauss(9, 1.8)],
        tol=1,
        opencv=lambda x, k, o: cv2.sepFilter2D(x, -1, k, k, o, **EDGE),
        opencv_gaussian=lambda x, k, o: cv2.GaussianBlur(x, (9, 9), 1.8, o, **EDGE),
    ),
    Case(
        "adaptive_threshold_document",
        """
def f(page: u8[H, W]):
    mean = average_pool(pad(page, 7, "replicate"), 15, stride=1)
    return cast(select(cast(page, s16) > cast(mean, s16) - 10, 255, 0), u8)
""",
        [u8(1169, 827)],
        opencv=lambda x, o: cv2.adaptiveThreshold(x, 255, cv2.ADAPTIVE_THRESH_MEAN_C, cv2.THRESH_BINARY, 15, 10, o),
    ),
    Case(
        "close_mask_5x5",
        """
def f(mask):
    return min_pool(max_pool(mask, 5, stride=1, padding=2), 5, stride=1, padding=2)
""",
        [u8(1080, 1920)],
        opencv=lambda x, o: cv2.morphologyEx(x, cv2.MORPH_CLOSE, BOX5, o),
    ),
    Case(
        "hot_pixel_clamp",
        """
def f(raw: u16[H, W]):
    p = pad(raw, 2, "reflect")
    brightest = max(max(p[:-4, 2:-2], p[4:, 2:-2]), max(p[2:-2, :-4], p[2:-2, 4:]))
    return min(raw, brightest)
""",
        [u16(1232, 1640, hi=1024)],
        opencv=lambda x, o: cv2.min(
            x,
            cv2.dilate(
                x,
                np.uint8([[0, 0, 1, 0, 0], [0] * 5, [1, 0, 0, 0, 1], [0] * 5, [0, 0, 1, 0, 0]]),
                borderType=cv2.BORDER_REFLECT_101,
            ),
            o,
        ),
    ),
    Case(
        "focus_score",
        """
def f(gray: u8[H, W]):
    p = cast(pad(gray, 1, "reflect"), s16)
    laplacian = p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * p[1:-1, 1:-1]
    return reduce_variance(laplacian, dtype=f32)
""",
        [u8(720, 1280)],
        tol=1e-5,
        opencv=lambda x, o: np.float32(cv2.meanStdDev(cv2.Laplacian(x, cv2.CV_16S))[1][0, 0] ** 2),
    ),
    Case(
        "heatmap_peaks",
        """
def f(heat: f32[C, H, W]):
    return select(heat == max_pool(heat, 3, stride=1, padding=1, axes=(-2, -1)), heat, 0)
""",
        [f32(17, 128, 96, lo=0)],
        torch=lambda x, o: torch.mul(x, x == F.max_pool2d(x, 3, 1, 1), out=o),
        opencv=lambda x, o: np.multiply(x, x == np.stack([cv2.dilate(p, None) for p in x]), out=o),
    ),
    Case(
        "reflect_pad_to_multiple_of_32",
        """
def f(img: u8[H, W, 3]):
    return pad(img, ((0, (32 - H % 32) % 32), (0, (32 - W % 32) % 32), (0, 0)), "reflect")
""",
        [u8(750, 1333, 3)],
        opencv=lambda x, o: cv2.copyMakeBorder(x, 0, 18, 0, 11, cv2.BORDER_REFLECT_101, o),
    ),
    # Resampling
    Case(
        "letterbox_640",
        """
def f(img: u8[H, W, 3]):
    return pad(resize(img, (360, 640)), ((140, 140), (0, 0), (0, 0)), value=114)
""",
        [u8(900, 1600, 3)],
        tol=1,
        opencv=cv_letterbox,
    ),
    Case(
        "area_thumbnail",
        """
def f(img):
    return resize(img, (225, 300), "area")
""",
        [u8(960, 1280, 3)],
        tol=1,
        opencv=lambda x, o: cv2.resize(x, (300, 225), o, interpolation=cv2.INTER_AREA),
    ),
    Case(
        "pyramid_down_gray",
        """
def f(img: u8[H, W]):
    k = (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16)
    return separable_conv(img, k, k, "reflect")[::2, ::2]
""",
        [u8(1080, 1920)],
        tol=1,
        opencv=lambda x, o: cv2.pyrDown(x, o),
    ),
    Case(
        "cubic_upscale_depth",
        """
def f(depth: f32[H, W], height: int, width: int):
    return resize(depth, (height, width), "cubic")
""",
        [f32(259, 343, lo=0, hi=10), 720, 960],
        tol=1e-4,
        opencv=lambda x, h, w, o: cv2.resize(x, (w, h), o, interpolation=cv2.INTER_CUBIC),
        torch=lambda x, h, w, o: F.interpolate(x[None, None], (h, w), mode="bicubic")[0, 0],
    ),
    Case(
        "undistort_gray",
        """
def f(img: u8[H, W], map_x: f32[H, W], map_y: f32[H, W]):
    x0, y0 = floor(map_x), floor(map_y)
    fx, fy = map_x - x0, map_y - y0
    x, y = cast(x0, s32), cast(y0, s32)
    p = cast(img, f32)
    top = p[y, x] * (1 - fx) + p[y, x + 1] * fx
    bottom = p[y + 1, x] * (1 - fx) + p[y + 1, x + 1] * fx
    return cast(round(top * (1 - fy) + bottom * fy), u8)
""",
        [u8(720, 1280), lens_map("x"), lens_map("y")],
        tol=1,
        opencv=lambda x, mx, my, o: cv2.remap(x, mx, my, cv2.INTER_LINEAR, o, cv2.BORDER_REPLICATE),
    ),
    # Image statistics
    Case(
        "exposure_zone_means",
        """
def f(img: u8[H, W, 3]):
    return reduce_mean(reshape(img, (12, H // 12, 16, W // 16, 3)), (1, 3), dtype=f32)
""",
        [u8(1080, 1920, 3)],
        tol=4e-3,  # OpenCV's quickest way rounds the means to whole numbers
        numpy=lambda x, o: np.divide(
            x.reshape(12, 90, -1).sum(1, np.uint16).reshape(12, 16, 120, 3).sum(2, np.uint32), 10800, out=o
        ),
        opencv=lambda x, o: put(o, cv2.resize(x, (16, 12), interpolation=cv2.INTER_AREA)),
    ),
    Case(
        "count_moving_pixels",
        """
def f(previous: u8[H, W], current: u8[H, W], threshold: u8):
    return reduce_sum(abs_diff(previous, current) > threshold, dtype=s32)
""",
        [u8(1080, 1920), u8(1080, 1920), 25],
        opencv=lambda a, b, t, o: np.int32(cv2.countNonZero(cv2.compare(cv2.absdiff(a, b), t, cv2.CMP_GT))),
    ),
    Case(
        "laser_line_row_per_column",
        """
def f(frame):
    return argmax(frame, 0)
""",
        [u8(488, 2048)],
        numpy=lambda x, o: put(o, x.argmax(0)),
        opencv=lambda x, o: cv2.reduceArgMax(x, 0, o[None])[0],
    ),
    # Audio
    Case(
        "pcm24_to_float",
        """
def f(data: u8[N]):
    b = cast(reshape(data, (-1, 3)), s32)
    sample = (b[:, 0] << 8) | (b[:, 1] << 16) | (b[:, 2] << 24)
    return cast(sample, f32) / 2 ** 31
""",
        [u8(3 * 2 * 144000)],
        numpy=np_pcm24,
    ),
    Case(
        "planar_float_to_pcm16",
        """
def f(channels: f32[C, N], gain: f32):
    return cast(round(channels.T * gain * 32767), s16)
""",
        [f32(2, 220500), 1.2],
        tol=1,
        opencv=lambda x, g, o: cv2.merge(
            list(cv2.addWeighted(x, g * 32767, x, 0, 0, dtype=cv2.CV_16S)[:, None]), o[None]
        )[0],
        torch=lambda x, g, o: o.copy_((x * (g * 32767)).round_().clamp_(-32768, 32767).T),
    ),
    Case(
        "deinterleave_mic_array",
        """
def f(frames):
    return transpose(frames)
""",
        [s16(160000, 6)],
        numpy=lambda x, o: put(o, x.T),
        opencv=lambda x, o: cv2.transpose(x, o),
        opencv_split=lambda x, o: cv_split(x[None], o[:, None])[:, 0],
    ),
    Case(
        "preemphasis_left_channel",
        """
import numpy as np

def f(x):
    return np.append(x[0], x[1:] - 0.97 * x[:-1])
""",
        [f32(480000, 2)[:, 0]],
        tol=1e-6,
        numpy=lambda x, o: np.append(x[0], x[1:] - 0.97 * x[:-1]),
        torch=lambda x, o: (o[:1].copy_(x[:1]), torch.sub(x[1:], x[:-1], alpha=0.97, out=o[1:]), o)[-1],
    ),
    Case(
        "frame_and_window",
        """
def f(audio: s16[N], window: f32[400]):
    return windows(cast(audio, f32) / 32768, 400, 160, axes=(0,)) * window
""",
        [s16(160000), np.hanning(400).astype(np.float32)],
        tol=1e-6,
        numpy=lambda x, w, o: np.multiply(
            np.lib.stride_tricks.sliding_window_view(x.astype(np.float32), 400)[::160], w / 32768, out=o
        ),
        torch=lambda x, w, o: torch.mul(x.float().unfold(0, 400, 160), w / 32768, out=o),
    ),
    Case(
        "spectrum_to_decibels",
        """
def f(spectrum: f32[T, F, 2]):
    power = reduce_sum_square(spectrum, -1)
    db = 10 * log10(max(power, 1e-10))
    return max(db, reduce_max(db) - 80)
""",
        [f32(1001, 257, 2)],
        tol=1e-5,
        numpy=lambda z, o: np.maximum(
            db := 20 * np.log10(np.maximum(np.abs(z.view(np.complex64)[..., 0]), 1e-5)), db.max() - 80, out=o
        ),
        torch=lambda z, o: torch.clamp(
            db := z[..., 0].square().addcmul_(z[..., 1], z[..., 1]).clamp_(min=1e-10).log10_().mul_(10),
            min=db.max() - 80,
            out=o,
        ),
    ),
    Case(
        "mu_law_encode",
        """
import numpy as np

def f(x, mu=255):
    y = np.sign(x) * np.log1p(mu * np.abs(x)) / np.log1p(np.float32(mu))
    return ((y + 1) / 2 * mu + 0.5).astype(np.uint8)
""",
        [f32(240000)],
        tol=1,
        numpy=lambda x, o: (np.copysign(np.log1p(255 * np.abs(x)), x) * np.float32(127.5 / np.log(256)) + 128).astype(
            np.uint8
        ),
        torch=lambda x, o: o.copy_(x.abs().mul_(255).log1p_().copysign_(x).mul_(127.5 / np.log(256)).add_(128)),
    ),
    Case(
        "waveform_overview",
        """
def f(audio: s16[N]):
    blocks = reshape(audio, (-1, 441))
    return stack((reduce_min(blocks, 1), reduce_max(blocks, 1)), -1)
""",
        [s16(441 * 6000)],
        numpy=lambda x, o: np.stack([(b := x.reshape(-1, 441)).min(1), b.max(1)], -1, out=o),
        torch=lambda x, o: torch.stack([(b := x.view(-1, 441)).amin(1), b.amax(1)], -1, out=o),
    ),
    Case(
        "cepstral_normalize_transposed",
        """
def f(features):
    return (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-5)
""",
        [f32(80, 2998, lo=-12, hi=3).T],
        tol=1e-4,
        numpy=lambda x, o: np.divide(np.subtract(x, x.mean(0), out=o), x.std(0) + 1e-5, out=o),
        torch=lambda x, o: o.copy_(F.layer_norm(x.T, x.shape[:1], eps=1e-10).T),
    ),
    Case(
        "decimate_by_3",
        """
def f(x: f32[N], taps: f32[K]):
    return compute(((N - K) // 3 + 1,), lambda i: reduce_sum(x[3 * i + arange(K)] * taps))
""",
        [f32(240000), signal.firwin(31, 1 / 3).astype(np.float32)],
        tol=1e-5,
        scipy=lambda x, h, o: signal.upfirdn(h[::-1], x, down=3)[10 : 10 + len(o)],
        opencv=lambda x, h, o: put(o, cv_fir(x, h)[::3]),
        torch=lambda x, h, o: F.conv1d(x[None, None], h[None, None], stride=3)[0, 0],
    ),
    # Sensors
    Case(
        "accelerometer_magnitude",
        """
import numpy as np

def f(counts, bias, scale):
    return np.linalg.norm((counts - bias) * scale, axis=1)
""",
        [s16(100003, 6)[:, :3], f32(3, lo=-40, hi=40), f32(3, lo=5.9e-4, hi=6.1e-4)],
        tol=1e-6,
        numpy=lambda x, b, s, o: np.sqrt(np.square(x - b) @ (s * s), out=o),
        torch=lambda x, b, s, o: torch.linalg.vector_norm((x - b).mul_(s), dim=1, out=o),
    ),
    Case(
        "depth_to_point_cloud",
        """
def f(depth: u16[H, W], fx: f32, fy: f32, cx: f32, cy: f32):
    z = cast(depth, f32) * 0.001
    x = (arange(W) - cx) / fx * z
    y = (arange(H)[:, None] - cy) / fy * z
    return stack((x, y, z), -1)
""",
        [u16(480, 848, hi=8000), 421.3, 421.6, 423.2, 238.7],
        tol=1e-6,
        numpy=np_points,
    ),
    Case(
        "lidar_bounding_box",
        """
def f(points: f32[N, 4]):
    xyz = points[:, :3]
    return stack((reduce_min(xyz, 0), reduce_max(xyz, 0)))
""",
        [f32(123457, 4, lo=-80, hi=80)],
        numpy=lambda p, o: put(o, [[p[:, k].min() for k in range(3)], [p[:, k].max() for k in range(3)]]),
        opencv=lambda p, o: put(o, [(t := cv2.transpose(p)[:3]).min(1), t.max(1)]),
    ),
    Case(
        "radio_iq_phase",
        """
def f(iq: u8[N]):
    x = cast(iq, f32) - 127.5
    return atan2(x[1::2], x[0::2])
""",
        [u8(2 * 262144)],
        tol=1e-6,
        numpy=lambda x, o: np.arctan2(x[1::2] - np.float32(127.5), x[::2] - np.float32(127.5), out=o),
        torch=lambda x, o: torch.atan2(x[1::2] - 127.5, x[::2] - 127.5, out=o),
    ),
    Case(
        "eeg_average_reference",
        """
def f(eeg: f64[C, T]):
    return eeg - reduce_mean(eeg, 0)
""",
        [f64(19, 30720)],
        tol=1e-12,
        numpy=lambda x, o: np.subtract(x, x.mean(0), out=o),
        torch=lambda x, o: torch.sub(x, x.mean(0), out=o),
    ),
    # Models
    Case(
        "quantized_residual_relu",
        """
def f(a: qasymm8(0.05, 120)[N, H, W, C], b: qasymm8(0.08, 131)[N, H, W, C]):
    return activation(add(a, b, dtype=qasymm8(0.06, 0)), "relu")
""",
        [u8(1, 56, 56, 256), u8(1, 56, 56, 256)],
        tol=1,
        torch=lambda a, b, o: torch.ops.quantized.add_relu(codes(a, 0.05, 120), codes(b, 0.08, 131), 0.06, 0).int_repr(),
        opencv=lambda a, b, o: cv2.addWeighted(
            a.reshape(56, -1), 5 / 6, b.reshape(56, -1), 8 / 6, -(5 * 120 + 8 * 131) / 6, o.reshape(56, -1)
        ).reshape(o.shape),
    ),
    Case(
        "quantized_stem_max_pool",
        """
def f(x: qasymm8(0.03, 0)[N, H, W, C]):
    return max_pool(x, 3, stride=2, padding=1)
""",
        [u8(2, 112, 112, 64)],
        torch=lambda x, o: nhwc(F.max_pool2d, codes(x, 0.03, 0), 3, 2, 1).int_repr(),
    ),
    Case(
        "requantize_accumulators",
        """
def f(acc: s32[M, C], bias: s32[C], scales: f32[C]):
    return cast(round(cast(acc + bias, f32) * scales) - 5, s8)
""",
        [s32(12544, 24, lo=-60000, hi=60000), s32(24, lo=-3000, hi=3000), f32(24, lo=0.001, hi=0.003)],
        tol=1,
        numpy=lambda a, b, s, o: (np.rint((a + b).astype(np.float32) * s) - 5).clip(-128, 127).astype(np.int8),
        torch=lambda a, b, s, o: o.copy_((a + b).float().mul_(s).round_().sub_(5).clamp_(-128, 127)),
    ),
    Case(
        "dequantize_int4_groups",
        """
def f(packed: u8[R, B], scales: f32[R, G]):
    nibbles = reshape(stack((packed & 15, packed >> 4), -1), (R, G, 32))
    return reshape((cast(nibbles, f32) - 8) * scales[..., None], (R, -1))
""",
        [u8(896, 448), f32(896, 28, lo=0.001, hi=0.02)],
        tol=1e-6,
        numpy=np_int4,
        torch=lambda p, s, o: o.view(896, 28, 32)
        .copy_(torch.stack((p & 15, p >> 4), -1).view(896, 28, 32))
        .sub_(8)
        .mul_(s[..., None])
        .view(o.shape),
    ),
    Case(
        "rms_norm_half",
        """
def f(x: f16[..., D], weight: f16[D]):
    h = cast(x, f32)
    return cast(h * rsqrt(reduce_mean(h * h, -1, keepdims=True) + 1e-6), f16) * weight
""",
        [f16(1, 333, 1152), f16(1152, lo=0.5, hi=1.5)],
        tol=2e-3,
        torch=lambda x, w, o: F.rms_norm(x, w.shape, w, 1e-6),
    ),
    Case(
        "group_norm_silu",
        """
def f(x: f32[N, C, H, W], gamma: f32[C], beta: f32[C]):
    groups = mean_stddev_normalize(reshape(x, (N, 32, -1)), -1, 1e-5)
    y = reshape(groups, x.shape) * gamma[:, None, None] + beta[:, None, None]
    return y * sigmoid(y)
""",
        [f32(1, 320, 40, 40), f32(320, lo=0.5, hi=1.5), f32(320)],
        tol=1e-5,
        torch=lambda x, g, b, o: F.silu(F.group_norm(x, 32, g, b), inplace=True),
    ),
    Case(
        "class_softmax_without_boxes",
        """
def f(logits):
    return softmax(logits)
""",
        [f32(8732, 25, lo=-8, hi=8)[:, 4:]],
        tol=1e-5,
        torch=lambda x, o: torch.softmax(x, -1, out=o),
        scipy=lambda x, o: special.softmax(x, -1),
    ),
    Case(
        "segmentation_labels_int8",
        """
def f(logits: s8[H, W, C]):
    return cast(argmax(logits, -1), u8)
""",
        [s8(257, 257, 21)],
        numpy=lambda x, o: x.argmax(-1).astype(np.uint8),
        torch=lambda x, o: o.copy_(x.argmax(-1)),
    ),
    Case(
        "embedding_mean_pool",
        """
def f(table: f32[V, D], tokens: s64[B, T]):
    return reduce_mean(table[tokens], 1)
""",
        [f32(30522, 96), s64(256, 37, lo=0, hi=30522)],
        tol=1e-5,
        torch=lambda t, i, o: F.embedding_bag(i, t, mode="mean"),
        numpy=lambda t, i, o: t[i].mean(1, out=o),
    ),
    Case(
        "pairwise_box_iou",
        """
import numpy as np

def f(a, b):
    lo = np.maximum(a[:, None, :2], b[None, :, :2])
    hi = np.minimum(a[:, None, 2:], b[None, :, 2:])
    overlap = np.clip(hi - lo, 0, None).prod(axis=-1)
    area_a = (a[:, 2] - a[:, 0]) * (a[:, 3] - a[:, 1])
    area_b = (b[:, 2] - b[:, 0]) * (b[:, 3] - b[:, 1])
    return overlap / (area_a[:, None] + area_b[None, :] - overlap)
""",
        [boxes(1000), boxes(300)],
        tol=1e-5,
        numpy=np_iou,
        torch=torch_iou,
    ),
]
