"""Sixty model-written programs of a robotics, depth-camera, point-cloud, detection and speech team, written from the manual alone."""

from kit import *

GOAL = 1.5

f4 = np.float32
slide = np.lib.stride_tricks.sliding_window_view
ONES3 = np.ones((3, 3), np.uint8)
QUINT = (0.05, 120)


def pixel_rays(h, w, fx, fy, cx, cy):
    return (np.arange(w, dtype=f4) - f4(cx)) / f4(fx), (np.arange(h, dtype=f4)[:, None] - f4(cy)) / f4(fy)


def np_unproject(d, fx, fy, cx, cy, o):
    u, v = pixel_rays(*d.shape, fx, fy, cx, cy)
    z = d * f4(0.001)
    return np.stack((u * z, v * z, z), -1, out=o)


def np_normals(d, o):
    gx, gy = (d[1:-1, 2:] - d[1:-1, :-2]) * f4(0.5), (d[2:, 1:-1] - d[:-2, 1:-1]) * f4(0.5)
    s = 1 / np.sqrt(gx * gx + gy * gy + 1)
    return np.stack((-gx * s, -gy * s, s), -1, out=o)


def quat_product(lib, a, b, o):
    w, x, y, z = a.T
    p, q, r, s = b.T
    parts = (w * p - x * q - y * r - z * s, w * q + x * p + y * s - z * r,
             w * r - x * s + y * p + z * q, w * s + x * r - y * q + z * p)
    return lib.stack(parts, -1, out=o)


def spherical(lib, r, elevation, azimuth, o):
    flat = r * lib.cos(elevation)[:, None]
    return lib.stack((flat * lib.cos(azimuth), flat * lib.sin(azimuth), r * lib.sin(elevation)[:, None]), -1, out=o)


def np_voxel_keys(p, o):
    c = np.clip(np.floor((p[:, :3] + f4(51.2)) * f4(5)), 0, 511).astype(np.int32)
    return np.add((c[:, 2] * 512 + c[:, 1]) * 512, c[:, 0], out=o)


def iou(lib, a, b, o):
    w = (lib.minimum(a[:, None, 2], b[:, 2]) - lib.maximum(a[:, None, 0], b[:, 0])).clip(0, None)
    h = (lib.minimum(a[:, None, 3], b[:, 3]) - lib.maximum(a[:, None, 1], b[:, 1])).clip(0, None)
    area_a, area_b = ((v[:, 2] - v[:, 0]) * (v[:, 3] - v[:, 1]) for v in (a, b))
    both = w * h
    return lib.divide(both, area_a[:, None] + area_b - both, out=o)


def boxes(n):
    def make(rng):
        corner = rng.uniform(0, 500, (n, 2))
        return np.hstack((corner, corner + rng.uniform(8, 140, (n, 2)))).astype(f4)

    return Recipe(make)


def permuted(recipe, *axes):
    return Recipe(lambda rng: recipe.make(rng).transpose(axes))


@cache
def cells(n, width):
    i = np.arange(n)
    return np.stack((i % width, i // width), -1).astype(f4)


def anchor_free(lib, d, grid, o):
    centre = grid + 0.5
    corners = lib.concatenate((centre - d[..., :2], centre + d[..., 2:]), -1, out=o)
    return lib.multiply(corners, 8, out=o)


def cv_letterbox(x, o):
    return cv2.copyMakeBorder(cv2.resize(x, (640, 360)), 140, 140, 0, 0, cv2.BORDER_CONSTANT, o, (114,) * 3)


def np_census(x, o):
    h, w = o.shape
    o[...] = 0
    for bit, (i, j) in enumerate((i, j) for i in range(3) for j in range(3) if (i, j) != (1, 1)):
        o |= (x[i:i + h, j:j + w] < x[1:-1, 1:-1]).view(np.uint8) * np.uint8(1 << bit)
    return o


def cv_cost_volume(left, right, o):
    for d in range(16):
        cv2.absdiff(left[:, 15:], right[:, 15 - d:right.shape[1] - d], o[d])
    return o


def np_raw10(x, o):
    g = x.reshape(len(x), -1, 5).astype(np.uint16)
    np.bitwise_or(g[..., :4] << 2, (g[..., 4:] >> np.uint16([0, 2, 4, 6])) & 3, out=o.reshape(len(x), -1, 4))
    return o


def np_deltas(x, o):
    p = np.pad(x, ((2, 2), (0, 0)), "edge")
    return np.concatenate((x, (p[3:-1] - p[1:-3] + 2 * (p[4:] - p[:-4])) * f4(0.1)), 1, out=o)


def mu_law(lib, x):
    return (lib.sign(x) * lib.log1p(255 * lib.abs(x)) * 0.18033688 + 1) * 127.5 + 0.5


def q_tensor(x, scale, offset):
    return torch._make_per_tensor_quantized_tensor(x, scale, offset)


CASES = [
    # Depth cameras and stereo
    Case("depth_unproject", """
def f(depth: u16[H, W], fx: f32, fy: f32, cx: f32, cy: f32):
    z = cast(depth, f32) * 0.001
    u = (cast(arange(W), f32) - cx) / fx
    v = (cast(arange(H), f32) - cy) / fy
    return stack((u[None, :] * z, v[:, None] * z, z), axis=-1)
""", [u16(480, 848, hi=8000), 421.5, 421.25, 424.0, 240.5], 1e-6, numpy=np_unproject),
    Case("depth_normals", """
def f(d: f32[H, W]):
    gx = (d[1:-1, 2:] - d[1:-1, :-2]) * 0.5
    gy = (d[2:, 1:-1] - d[:-2, 1:-1]) * 0.5
    return l2_normalize(stack((-gx, -gy, full(gx.shape, 1.0, f32)), axis=-1))
""", [f32(424, 512, lo=0.5, hi=4)], 1e-5, numpy=np_normals),
    Case("disparity_to_depth", "def f(d, k): return select(d > 0, k / (cast(d, f32) / 16), 0.0)",
         [s16(720, 1280, lo=-16, hi=2048), 35.5], 1e-6,
         numpy=lambda d, k, o: put(o, np.where(d > 0, f4(16 * k) / d, f4(0))),
         torch=lambda d, k, o: torch.where(d > 0, 16 * k / d, torch.zeros(()), out=o)),
    Case("depth_colour_map", "def f(d: u16[H, W], palette: u8[256, 3]): return palette[min(d >> 5, 255)]",
         [u16(480, 640, hi=10000), u8(256, 3)], 0,
         numpy=lambda d, p, o: np.take(p, d >> 5, 0, o, "clip"),
         opencv=lambda d, p, o: cv2.applyColorMap(np.minimum(d >> 5, 255).astype("u1"), p[:, None], o)),
    Case("depth_fill_holes", "def f(d: u16[H, W]): return select(d == 0, max_pool(d, 5, stride=1, padding=2), d)",
         [u16(576, 640, hi=40)], 0,
         opencv=lambda d, o: cv2.copyTo(d, (d != 0).view("u1"), cv2.dilate(d, np.ones((5, 5), "u1"), o))),
    Case("tof_phase", """
def f(raw: s16[4, H, W]):
    a, b, c, d = unstack(cast(raw, f32))
    return atan2(d - b, a - c) * 1.1928
""", [s16(4, 480, 640, lo=-2048, hi=2048)], 1e-5,
         numpy=lambda r, o: np.multiply(np.arctan2(r[3] - r[1], r[0] - r[2], out=o), f4(1.1928), out=o),
         torch=lambda r, o: torch.atan2((r[3] - r[1]).float(), (r[0] - r[2]).float(), out=o).mul_(1.1928)),
    Case("census_3x3", """
def f(x: u8[H, W]):
    around = tuple((i, j) for i in range(3) for j in range(3) if i != 1 or j != 1)
    return sum(cast(x[i:i + H - 2, j:j + W - 2] < x[1:-1, 1:-1], u8) << k for k, (i, j) in enumerate(around))
""", [u8(480, 752)], 0, numpy=np_census),
    Case("stereo_cost_volume", """
def f(left: u8[H, W], right: u8[H, W]):
    return compute((16, H, W - 15), lambda d, y, x: abs_diff(left[y, x + 15], right[y, x + 15 - d]))
""", [u8(240, 376), u8(240, 376)], 0, opencv=cv_cost_volume),
    Case("best_disparity", "def f(cost): return argmin(cost, axis=-1)", [u16(120, 212, 48, hi=4000)], 0,
         numpy=lambda c, o: np.argmin(c, -1), torch=lambda c, o: torch.argmin(c.view(torch.int16), -1)),
    Case("unpack_raw10", """
def f(x: u8[H, B]):
    def pixel(y, i):
        group = i // 4 * 5
        low = cast(x[y, group + 4], u16) >> cast(2 * (i % 4), u16)
        return (cast(x[y, group + i % 4], u16) << 2) | (low & 3)
    return compute((H, B // 5 * 4), pixel)
""", [u8(800, 1600)], 0, numpy=np_raw10),

    # Point clouds and robot state
    Case("lidar_range", "def f(p: f32[N, 5]): return sqrt(reduce_sum_square(p[:, :3], axis=1))",
         [f32(130000, 5, lo=-60, hi=60)], 1e-6,
         numpy=lambda p, o: np.sqrt(np.einsum("ij,ij->i", p[:, :3], p[:, :3], out=o), out=o),
         numpy_columns=lambda p, o: np.sqrt(p[:, 0] ** 2 + p[:, 1] ** 2 + p[:, 2] ** 2, out=o),
         torch=lambda p, o: torch.linalg.vector_norm(p[:, :3], dim=1, out=o)),
    Case("range_image_to_points", """
def f(r: f32[B, A], elevation: f32[B], azimuth: f32[A]):
    flat = r * cos(elevation)[:, None]
    return stack((flat * cos(azimuth), flat * sin(azimuth), r * sin(elevation)[:, None]), axis=-1)
""", [f32(128, 2048, lo=1, hi=90), f32(128, lo=-0.4, hi=0.4), f32(2048, lo=-3.14, hi=3.14)], 1e-5,
         numpy=partial(spherical, np), torch=partial(spherical, torch)),
    Case("voxel_keys", """
def f(p: f32[N, 4]):
    c = cast(clamp(floor((p[:, :3] + 51.2) * 5.0), 0, 511), s32)
    return (c[:, 2] * 512 + c[:, 1]) * 512 + c[:, 0]
""", [f32(120000, 4, lo=-60, hi=60)], 0, numpy=np_voxel_keys),
    Case("cloud_extent_f64", "def f(p): return reduce_max(p, axis=0) - reduce_min(p, axis=0)",
         [f64(200000, 3, lo=4e5, hi=5e5)], 1e-12,
         numpy=lambda p, o: np.ptp(p, 0, out=o),
         numpy_columns=lambda p, o: put(o, [np.ptp(c) for c in p.T]),
         torch=lambda p, o: torch.sub(p.amax(0), p.amin(0), out=o)),
    Case("neighbour_offsets", "def f(p: f32[N, 3], near: s32[N, K]): return p[near] - p[:, None, :]",
         [f32(16384, 3), s32(16384, 20, lo=0, hi=16384)], 1e-6,
         numpy=lambda p, i, o: np.subtract(np.take(p, i, 0, o, "clip"), p[:, None], out=o),
         torch=lambda p, i, o: torch.sub(F.embedding(i, p), p[:, None], out=o)),
    Case("pillar_centre", "def f(p): return p - reduce_mean(p, axis=1, keepdims=True)", [f32(6000, 32, 4)], 1e-5,
         numpy=lambda p, o: np.subtract(p, p.mean(1, keepdims=True), out=o),
         torch=lambda p, o: torch.sub(p, p.mean(1, keepdim=True), out=o)),
    Case("pointnet_max", "def f(x: f32[G, K, C]): return reduce_max(x, axis=1)", [f32(512, 24, 96)], 0,
         numpy=lambda x, o: np.max(x, 1, out=o), torch=lambda x, o: torch.amax(x, 1, out=o)),
    Case("quaternion_product_f64", """
def f(a: f64[N, 4], b: f64[N, 4]):
    w, x, y, z = unstack(a, -1)
    p, q, r, s = unstack(b, -1)
    return stack((w * p - x * q - y * r - z * s, w * q + x * p + y * s - z * r,
                  w * r - x * s + y * p + z * q, w * s + x * r - y * q + z * p), axis=-1)
""", [f64(50000, 4), f64(50000, 4)], 1e-12, numpy=partial(quat_product, np), torch=partial(quat_product, torch)),
    Case("joint_velocity_limit", "def f(q, limit, dt): return clamp((q[:, 1:] - q[:, :-1]) / dt, -limit, limit)",
         [f64(512, 60, 7), f64(7, lo=20, hi=60), 0.02], 1e-12,
         numpy=lambda q, m, dt, o: np.clip(np.divide(np.subtract(q[:, 1:], q[:, :-1], out=o), dt, out=o), -m, m, out=o),
         torch=lambda q, m, dt, o: torch.sub(q[:, 1:], q[:, :-1], out=o).div_(dt).clamp_(-m, m)),
    Case("imu_calibrate", "def f(log, bias: f32[6], gain: f32[6]): return (cast(log, f32) - bias) * gain",
         [s16(100000, 9)[:, :6], f32(6, lo=-40, hi=40), f32(6, lo=0.001, hi=0.01)], 1e-6,
         numpy=lambda x, b, g, o: np.multiply(np.subtract(x, b, out=o), g, out=o),
         torch=lambda x, b, g, o: torch.sub(x, b, out=o).mul_(g)),
    Case("occupancy_update", "def f(grid: s8[H, W], hits: s8[H, W]): return clamp(add(grid, hits), -100, 100)",
         [s8(1000, 1000, lo=-100, hi=101), s8(1000, 1000, lo=-20, hi=21)], 0,
         numpy=lambda g, h, o: np.clip(np.add(g, h, out=o), np.int8(-100), np.int8(100), out=o),
         torch=lambda g, h, o: torch.add(g, h, out=o).clamp_(-100, 100)),
    Case("costmap_inflate", "def f(m, radius): return max_pool(m, 2 * radius + 1, stride=1, padding=radius)",
         [u8(800, 800), 6], 0,
         opencv=lambda m, r, o: cv2.dilate(m, np.ones((2 * r + 1,) * 2, "u1"), o),
         scipy=lambda m, r, o: ndimage.maximum_filter(m, 2 * r + 1, output=o, mode="nearest")),

    # Camera frames
    Case("rotate_clockwise_rgb", "def f(img: u8[H, W, 3]): return transpose(img[::-1], (1, 0, 2))", [u8(540, 960, 3)],
         opencv=lambda x, o: cv2.rotate(x, cv2.ROTATE_90_CLOCKWISE, o), numpy=lambda x, o: put(o, np.rot90(x, -1))),
    Case("thermal_upside_down", "def f(x): return reverse(x, (0, 1))", [u16(512, 640)],
         opencv=lambda x, o: cv2.flip(x, -1, o), numpy=lambda x, o: put(o, x[::-1, ::-1])),
    Case("yuyv_to_rgb", """
def f(x: u8[H, W, 2]):
    y = 1.164 * max(cast(x[..., 0], f32) - 16, 0)
    u = compute((H, W), lambda i, j: cast(x[i, j // 2 * 2, 1], f32)) - 128
    v = compute((H, W), lambda i, j: cast(x[i, j // 2 * 2 + 1, 1], f32)) - 128
    return cast(round(stack((y + 1.596 * v, y - 0.813 * v - 0.391 * u, y + 2.018 * u), axis=-1)), u8)
""", [u8(480, 640, 2)], 1, opencv=lambda x, o: cv2.cvtColor(x, cv2.COLOR_YUV2RGB_YUYV, o)),
    Case("bgra_crop_to_grey", """
def f(img):
    x = cast(img, u16)
    return cast((29 * x[..., 0] + 150 * x[..., 1] + 77 * x[..., 2] + 128) >> 8, u8)
""", [u8(720, 1280, 4)[100:600, 300:1000]], 1, opencv=lambda x, o: cv2.cvtColor(x, cv2.COLOR_BGRA2GRAY, o)),
    Case("bgr_view_to_planes_f16", "def f(img): return cast(cast(transpose(img, (2, 0, 1)), f32) / 255, f16)",
         [u8(416, 736, 3)[..., ::-1]], 1e-3,
         numpy=lambda x, o: np.divide(x.transpose(2, 0, 1), f4(255), out=o),
         numpy_table=lambda x, o, t=(np.arange(256) / 255).astype("f2"): np.take(t, x.transpose(2, 0, 1), 0, o, "clip"),
         opencv=lambda x, o: torch.from_numpy(o).copy_(
             torch.from_numpy(cv2.dnn.blobFromImage(x[..., ::-1], 1 / 255, swapRB=True)[0])).numpy()),
    Case("letterbox", "def f(img: u8[H, W, 3]): return pad(resize(img, (360, 640)), ((140, 140), (0, 0), (0, 0)), "
         "value=114)", [u8(540, 960, 3)], 1, opencv=cv_letterbox),
    Case("area_quarter", "def f(img: u8[H, W]): return resize(img, (H // 4, W // 4), mode='area')", [u8(1080, 1440)], 1,
         opencv=lambda x, o: cv2.resize(x, (360, 270), o, interpolation=cv2.INTER_AREA)),
    Case("stereo_side_by_side", "def f(left, right): return concatenate((left, right[:, ::-1]), axis=1)",
         [u8(400, 640, 3), u8(400, 640, 3)],
         numpy=lambda a, b, o: np.concatenate((a, b[:, ::-1]), 1, out=o),
         opencv=lambda a, b, o: cv2.hconcat((a, cv2.flip(b, 1)), o)),
    Case("undistort_nearest", "def f(img: u8[H, W], to: s16[H, W, 2]): return img[to[..., 1], to[..., 0]]",
         [u8(600, 800), Recipe(lambda rng: (np.dstack(np.meshgrid(range(800), range(600))) * 0.93 + 17).astype("i2"))],
         opencv=lambda x, m, o: cv2.remap(x, m, None, cv2.INTER_NEAREST, o),
         numpy=lambda x, m, o: x[m[..., 1], m[..., 0]]),
    Case("gaussian_7_run_time", "def f(img: u8[H, W], k: f32[K]): return separable_conv(img, k, k)",
         [u8(720, 1280), gauss(7, 1.4)], 2,
         opencv=lambda x, k, o: cv2.sepFilter2D(x, -1, k, k, o, **EDGE),
         opencv_gauss=lambda x, k, o: cv2.GaussianBlur(x, (7, 7), 1.4, o, **EDGE)),
    Case("harris_response", """
def box(x):
    r = x[:, :-2] + x[:, 1:-1] + x[:, 2:]
    return r[:-2] + r[1:-1] + r[2:]

def f(x: f32[H, W]):
    dx = x[:, 2:] - x[:, :-2]
    dy = x[2:] - x[:-2]
    gx = (dx[:-2] + 2 * dx[1:-1] + dx[2:]) / 12
    gy = (dy[:, :-2] + 2 * dy[:, 1:-1] + dy[:, 2:]) / 12
    a, b, c = box(gx * gx), box(gx * gy), box(gy * gy)
    return a * c - b * b - 0.04 * (a + c) * (a + c)
""", [f32(480, 640, lo=0)], 1e-4, opencv=lambda x, o: cv2.cornerHarris(x, 3, 3, 0.04)[2:-2, 2:-2]),
    Case("motion_mask_open", """
def f(a: u8[H, W], b: u8[H, W]):
    moved = cast(select(abs_diff(a, b) > 25, 255, 0), u8)
    return max_pool(min_pool(moved, 3, 1, 1), 3, 1, 1)
""", [u8(720, 960), u8(720, 960)], 0, opencv=lambda a, b, o: cv2.morphologyEx(
        cv2.threshold(cv2.absdiff(a, b), 25, 255, cv2.THRESH_BINARY)[1], cv2.MORPH_OPEN, ONES3, o)),
    Case("flow_speed", "def f(flow: f32[H, W, 2]): return hypot(flow[..., 0], flow[..., 1])",
         [f32(436, 1024, 2, lo=-20, hi=20)], 1e-6,
         numpy=lambda v, o: np.abs(v.view("c8")[..., 0], out=o),
         opencv=lambda v, o: cv2.magnitude(*cv2.split(v), o),
         torch=lambda v, o: torch.hypot(v[..., 0], v[..., 1], out=o)),

    # Detection and segmentation
    Case("pairwise_iou", """
def area(b): return (b[:, 2] - b[:, 0]) * (b[:, 3] - b[:, 1])

def f(a: f32[N, 4], b: f32[M, 4]):
    side = max(min(a[:, None, 2:], b[None, :, 2:]) - max(a[:, None, :2], b[None, :, :2]), 0)
    both = side[..., 0] * side[..., 1]
    return both / (area(a)[:, None] + area(b) - both)
""", [boxes(3000), boxes(150)], 1e-5, numpy=partial(iou, np), torch=partial(iou, torch)),
    Case("anchor_free_boxes", """
def f(d: f32[B, N, 4]):
    i = arange(N)
    centre = cast(stack((i % 80, i // 80), axis=-1), f32) + 0.5
    near, far = split(d, 2, axis=-1)
    return concatenate((centre - near, centre + far), axis=-1) * 8
""", [f32(8, 6400, 4, lo=0, hi=15)], 1e-6, numpy=lambda d, o: anchor_free(np, d, cells(6400, 80), o),
         torch=lambda d, o: anchor_free(torch, d, torch.from_numpy(cells(6400, 80)), o)),
    Case("box_distribution", """
def f(x: f32[N, 4, 17]): return reduce_sum(softmax(x) * cast(arange(17), f32), axis=-1)
""", [f32(3549, 4, 17, lo=-6, hi=6)], 1e-5,
         torch=lambda x, o: torch.matmul(x.softmax(-1), torch.arange(17.0), out=o),
         scipy=lambda x, o: np.matmul(special.softmax(x, -1), np.arange(17, dtype=f4), out=o)),
    Case("best_class_score_view", "def f(p): return sigmoid(reduce_max(p[:, 4:], axis=1))",
         [f32(84, 8400, lo=-9, hi=2).T], 1e-6,
         scipy=lambda p, o: special.expit(np.max(p[:, 4:], 1, out=o), out=o),
         torch=lambda p, o: torch.amax(p[:, 4:], 1, out=o).sigmoid_()),
    Case("heatmap_peaks", """
def f(heat: f32[C, H, W]): return select(heat == max_pool(heat, 3, 1, 1, axes=(-2, -1)), heat, 0.0)
""", [f32(10, 180, 180, lo=0)], 0,
         torch=lambda h, o: torch.mul(h, F.max_pool2d(h, 3, 1, 1) == h, out=o),
         opencv=lambda h, o: np.multiply(h, np.stack([cv2.dilate(p, ONES3) for p in h]) == h, out=o)),
    Case("segment_labels", "def f(logits: f32[C, H, W]): return cast(argmax(logits, 0), u8)", [f32(19, 192, 384)], 0,
         numpy=lambda x, o: put(o, x.argmax(0).astype("u1")), torch=lambda x, o: o.copy_(x.max(0).indices)),
    Case("upsample_masks", "def f(m): return resize(m, (240, 320), axes=(1, 2))", [f32(12, 60, 80)], 1e-5,
         torch=lambda m, o: F.interpolate(m[None], (240, 320), mode="bilinear")[0],
         opencv=lambda m, o: [cv2.resize(p, (320, 240), q) for p, q in zip(m, o)] and o),
    Case("fpn_merge", "def f(top: f32[N, H, W, C], side): return resize(top, (2 * H, 2 * W), 'nearest') + side",
         [f32(1, 38, 50, 96), f32(1, 76, 100, 96)], 1e-6,
         torch=lambda t, s, o: torch.add(nhwc(F.interpolate, t, scale_factor=2), s, out=o),
         numpy=lambda t, s, o: np.add(t[0, :, None, :, None], s.reshape(38, 2, 50, 2, 96),
                                      out=o.reshape(38, 2, 50, 2, 96)).reshape(o.shape)),
    Case("depthwise_5x5_stride_2", """
def f(x, w, b): return activation(depthwise_conv(x, w, b, stride=2, padding=2), "hard_swish")
""", [f32(1, 80, 80, 72), f32(5, 5, 72), f32(72)], 1e-5, fixed=("w", "b"),
         torch=lambda x, w, b, o: F.hardswish(nhwc(F.conv2d, x, oihw(w), b, 2, 2, 1, 72), inplace=True)),
    Case("depthwise_planar_dilated", """
def f(x: f32[N, C, H, W], w: f32[3, 3, C]): return depthwise_conv(x, w, padding=2, dilation=2, axes=(-2, -1))
""", [f32(1, 48, 65, 97), f32(3, 3, 48)], 1e-5, fixed=("w",),
         torch=lambda x, w, o: F.conv2d(x, oihw(w), None, 1, 2, 2, 48)),
    Case("layer_norm_permuted_f16", "def f(x, g, b): return mean_stddev_normalize(x, epsilon=1e-5) * g + b",
         [permuted(f16(2, 80, 48, 64), 0, 2, 3, 1), f16(80), f16(80)], 4e-3,
         torch=lambda x, g, b, o: F.layer_norm(x, (80,), g, b)),
    Case("quantized_depthwise", """
def f(x: qasymm8(0.05, 120)[1, 56, 56, 144], w: qsymm8(0.01)[3, 3, 144]):
    return depthwise_conv(x, w, padding=1, dtype=qasymm8(0.15, 128))
""", [u8(1, 56, 56, 144), s8(3, 3, 144, lo=-63, hi=64)], 1, fixed=("w",),
         torch=lambda x, w, o: quantized_depthwise(x, w, QUINT, 0.01, 1, 1, (0.15, 128))()),
    Case("quantized_residual", """
def f(a: qasymm8(0.05, 120)[H, W, C], b: qasymm8(0.03, 131)[H, W, C]): return add(a, b, dtype=qasymm8(0.07, 125))
""", [u8(80, 80, 56), u8(80, 80, 56)], 1,
         torch=lambda a, b, o: torch.ops.quantized.add(q_tensor(a, *QUINT), q_tensor(b, 0.03, 131), 0.07, 125)
         .int_repr(),
         opencv=lambda a, b, o: cv2.addWeighted(a.reshape(80, -1), 5 / 7, b.reshape(80, -1), 3 / 7, 125 - 993 / 7,
                                                o.reshape(80, -1)).reshape(o.shape)),
    Case("average_pool_nhwc_f16", "def f(x: f16[N, H, W, C]): return average_pool(x, 3, 2, 1)", [f16(2, 96, 96, 40)],
         2e-3, torch=lambda x, o: nhwc(F.avg_pool2d, x, 3, 2, 1)),
    Case("append_goal_to_rollouts", """
def f(state: f32[B, T, 13], goal: f32[B, 6]): return concatenate((state, tile(goal[:, None], (1, T, 1))), axis=-1)
""", [f32(1024, 40, 13), f32(1024, 6)], 0,
         numpy=lambda s, g, o: np.concatenate((s, np.broadcast_to(g[:, None], (1024, 40, 6))), -1, out=o),
         torch=lambda s, g, o: torch.cat((s, g[:, None].expand(-1, 40, -1)), -1, out=o)),

    # Speech
    Case("preemphasis_frames", """
def f(pcm: s16[N], window: f32[400]):
    x = cast(pcm, f32) / 32768
    return windows(x[1:] - 0.97 * x[:-1], 400, 160, axes=(0,)) * window
""", [s16(480000), np.hanning(400).astype(f4)], 1e-5,
         numpy=lambda x, w, o: np.multiply(slide(x[1:] - f4(0.97) * x[:-1], 400)[::160], w / 32768, out=o),
         torch=lambda x, w, o: torch.mul((x[1:] - 0.97 * x[:-1]).unfold(0, 400, 160), w / 32768, out=o)),
    Case("decimate_48k_to_16k", "def f(x: f32[N], h: f32[K]): return reduce_sum(windows(x, K, 3, axes=(0,)) * h, -1)",
         [f32(480000), f32(49)], 1e-5,
         numpy=lambda x, h, o: np.einsum("ij,j->i", slide(x, 49)[::3], h, out=o),
         scipy=lambda x, h, o: signal.upfirdn(h[::-1], x, 1, 3)[16:16 + len(o)],
         opencv=lambda x, h, o: put(o, cv_fir(x, h)[::3]),
         torch=lambda x, h, o: F.conv1d(x[None, None], h[None, None], stride=3)[0, 0]),
    Case("microphone_mixdown", """
def f(pcm: s16[N, M]): return cast(reduce_sum(pcm, axis=1, dtype=s32) // M, s16)
""", [s16(160000, 6)], 0,
         numpy=lambda x, o: np.floor_divide(x.sum(1, dtype="i4"), 6, out=o, casting="unsafe"),
         numpy_columns=lambda x, o: np.floor_divide(sum(x.T[1:], x[:, 0].astype("i4")), 6, out=o, casting="unsafe"),
         torch=lambda x, o: o.copy_(x.sum(1, dtype=torch.int32) // 6)),
    Case("delay_and_sum", """
def f(x: f32[M, N], delay: s32[M]):
    return reduce_mean(compute((M, N - 64), lambda m, t: x[m, t + delay[m]]), axis=0)
""", [f32(7, 96000), s32(7, lo=0, hi=64)], 1e-5,
         numpy=lambda x, d, o: np.divide(sum(r[k:k + len(o)] for r, k in zip(x, d.tolist())), 7, out=o),
         numpy_gather=lambda x, d, o: np.mean(slide(x, len(o), 1)[np.arange(7), d], 0, out=o)),
    Case("power_decibels", "def f(z): return 10 * log10(max(reduce_sum_square(z, -1), 1e-10))",
         [f32(1500, 257, 2)], 1e-5,
         numpy=lambda z, o: np.multiply(np.log10(np.maximum(z[..., 0] ** 2 + z[..., 1] ** 2, 1e-10), out=o), 10, out=o),
         torch=lambda z, o: torch.addcmul(z[..., 0] ** 2, z[..., 1], z[..., 1], out=o).clamp_(1e-10).log10_().mul_(10)),
    Case("cepstral_normalize", "def f(mel: f32[B, T, 80]): return mean_stddev_normalize(mel, axis=1)",
         [f32(4, 1200, 80, lo=-12, hi=3)], 1e-4,
         numpy=lambda x, o: np.divide(np.subtract(x, x.mean(1, keepdims=True), out=o), x.std(1, keepdims=True), out=o),
         torch=lambda x, o: F.instance_norm(x.transpose(1, 2), eps=1e-8).transpose(1, 2)),
    Case("append_deltas", """
def f(x: f32[T, 13]):
    p = pad(x, ((2, 2), (0, 0)), mode="replicate")
    return concatenate((x, (p[3:-1] - p[1:-3] + 2 * (p[4:] - p[:-4])) * 0.1), axis=1)
""", [f32(12000, 13)], 1e-6, numpy=np_deltas,
         opencv=lambda x, o: cv2.hconcat((x, cv2.filter2D(x, -1, f4([[-.2], [-.1], [0], [.1], [.2]]), **EDGE)), o)),
    Case("mu_law_left_channel", """
def f(x): return cast((sign(x) * log1p(255 * abs(x)) * 0.18033688 + 1) * 127.5 + 0.5, u8)
""", [f32(441000, 2)[:, 0]], 1,
         numpy=lambda x, o: mu_law(np, x).astype("u1"), torch=lambda x, o: o.copy_(mu_law(torch, x))),
    Case("envelope_gate", """
def f(x: f32[N]):
    level = average_pool(abs(x), 33, 1, 16, axes=(0,))
    held = max_pool(level, 9, 1, 4, axes=(0,))
    return x * min(held * 1.8, 1.0)
""", [f32(320000)], 1e-5,
         scipy=lambda x, o: np.multiply(x, np.minimum(f4(1.8) * ndimage.maximum_filter1d(
             ndimage.uniform_filter1d(np.abs(x), 33, mode="constant"), 9), 1), out=o),
         opencv=lambda x, o: np.multiply(x, np.minimum(f4(1.8) * cv2.dilate(cv2.blur(
             np.abs(x)[None], (33, 1), borderType=cv2.BORDER_CONSTANT), np.ones((1, 9), "u1"))[0], 1), out=o)),
    Case("ctc_log_softmax", "def f(x): return log_softmax(x)", [f32(16, 750, 29, lo=-8, hi=8)], 1e-5,
         torch=lambda x, o: torch.log_softmax(x, -1, out=o), scipy=lambda x, o: special.log_softmax(x, -1)),
]
