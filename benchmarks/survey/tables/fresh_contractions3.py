"""24 matrix products and convolutions of camera, audio and quantized-model code, written from the manual alone."""

import onnx
import onnxruntime
from kit import *

GOAL = 1.0
TOL = 2e-5


def ort(nodes, constants=lambda *weights: weights, live=1):
    """ONNX Runtime on one thread, with one session. `nodes` make y from x0, x1, ... and the constants w0, w1, ..."""
    sessions = {}

    def describe(name, x):
        return onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)

    def start(feed, weights, o):
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 20]> g () => () {{ {nodes} }}')
        model.graph.input.extend(describe(name, x) for name, x in feed.items())
        model.graph.output.append(describe("y", o))
        for k, w in enumerate(constants(*weights)):
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(w), f"w{k}"))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])

    def peer(*arguments):
        feed, weights = {f"x{k}": arguments[k] for k in range(live)}, arguments[live:-1]
        key = tuple(map(id, weights))
        if key not in sessions:
            sessions[key] = start(feed, weights, arguments[-1]), weights
        return sessions[key][0].run(None, feed)[0]

    return peer


def ort_nhwc(nodes, constants, live=1):
    """The same for NHWC data: `nodes` make z from t0, t1, ... in NCHW, and its optimizer absorbs the transposes."""
    before = " ".join(f"t{k} = Transpose<perm=[0,3,1,2]>(x{k})" for k in range(live))
    return ort(f"{before} {nodes} y = Transpose<perm=[0,2,3,1]>(z)", constants, live)


def kchw(w, *rest):
    """A convolution's [..., C, K] weights as [K, C, ...]."""
    return np.moveaxis(w, (-1, -2), (0, 1)), *rest


def ckhw(w, *rest):
    """A transposed convolution's [..., C, K] weights as [C, K, ...]."""
    return np.moveaxis(w, (-2, -1), (0, 1)), *rest


@cache
def laid(w, order=kchw, channels_last=False):
    """Weights in PyTorch's layout, made once."""
    w = torch.from_numpy(order(w.numpy())[0].copy())
    return w.contiguous(memory_format=torch.channels_last) if channels_last else w


def torch_nhwc(x, w, b, **keywords):
    return nhwc(F.conv2d, x, laid(w, kchw, True), b, **keywords)


def q_constants(x_type, w_scale, y_type):
    """QLinearConv's operands after the first. A type is (scale, offset)."""
    x, y = ((np.float32(scale), np.uint8(offset)) for scale, offset in (x_type, y_type))
    return lambda w, b: (*x, kchw(w)[0], np.float32(w_scale), np.int8(0), *y, b)


@cache
def q_torch(x, w, b, x_type, w_scale, y_type, stride, padding):
    """PyTorch's quantized convolution, with its weights packed."""
    codes = torch._make_per_tensor_quantized_tensor(x.permute(0, 3, 1, 2), *x_type)
    weights = torch._make_per_tensor_quantized_tensor(laid(w), w_scale, 0)
    bias = b.float() * (x_type[0] * w_scale)
    packed = torch.ops.quantized.conv2d_prepack(weights, bias, [stride] * 2, [padding] * 2, [1, 1], 1)
    return lambda: torch.ops.quantized.conv2d(codes, packed, *y_type).int_repr().permute(0, 2, 3, 1)


def q_conv(name, image, kernel, stride, x_type, w_scale, y_type):
    p = kernel[0] // 2
    return Case(
        name,
        f"def f(x: qasymm8{x_type}[N, H, W, C], w: qsymm8({w_scale})[R, S, C, K], b: s32[K]):\n"
        f"    return conv(x, w, b, stride={stride}, padding={p}, dtype=qasymm8{y_type})",
        [u8(*image), s8(*kernel, lo=-127), s32(kernel[-1], lo=-9000, hi=9000)], 1, ("w", "b"),
        ort=ort_nhwc(f"z = QLinearConv<strides=[{stride},{stride}], pads=[{p},{p},{p},{p}]>"
                     "(t0, w0, w1, w2, w3, w4, w5, w6, w7)", q_constants(x_type, w_scale, y_type)),
        torch=lambda x, w, b, o: q_torch(x, w, b, x_type, w_scale, y_type, stride, p)(),
    )  # fmt: skip


CASES = [
    # Products
    Case("encoder dense with gelu, 149x312x1200", 'def f(x, w, b): return activation(x @ w + b, "gelu")',
         [f32(149, 312), f32(312, 1200, lo=-0.1, hi=0.1), f32(1200)], TOL, ("w", "b"),
         torch=lambda x, w, b, o: F.gelu(torch.addmm(b, x, w, out=o)),
         ort=ort("m = MatMul(x0, w0) a = Add(m, w1) y = Gelu(a)")),
    Case("log mel bands, 1501x201x80", "def f(power, bank): return log(power @ bank + 1e-6)",
         [f32(1501, 201, lo=0), f32(201, 80, lo=0)], TOL, ("bank",),
         numpy=lambda x, w, o: np.log(np.add(np.matmul(x, w, out=o), 1e-6, out=o), out=o),
         torch=lambda x, w, o: torch.mm(x, w, out=o).add_(1e-6).log_(),
         ort=ort("m = MatMul(x0, w0) a = Add(m, w1) y = Log(a)", lambda w: (w, np.float32(1e-6)))),
    Case("classifier head, 1x960x1001", "def f(x, w, b): return x @ w.T + b",
         [f32(1, 960), f32(1001, 960), f32(1001)], TOL, ("w", "b"),
         numpy=lambda x, w, b, o: np.add(np.matmul(x, w.T, out=o), b, out=o),
         torch=lambda x, w, b, o: F.linear(x, w, b),
         ort=ort("y = Gemm<transB=1>(x0, w0, w1)")),
    Case("beam search joiner, 5x640x1025", "def f(x, w, b): return matmul(x, w) + b",
         [f32(5, 640), f32(640, 1025), f32(1025)], TOL, ("w", "b"),
         numpy=lambda x, w, b, o: np.add(np.matmul(x, w, out=o), b, out=o),
         torch=lambda x, w, b, o: torch.addmm(b, x, w, out=o),
         ort=ort("y = Gemm(x0, w0, w1)")),
    Case("attention scores, 4 heads of 251x36", 'def f(q, k): return einsum("qhd,khd->hqk", q, k) * (1 / 6)',
         [f32(251, 4, 36), f32(251, 4, 36)], TOL,
         numpy=lambda q, k, o: np.matmul((q * (1 / 6)).transpose(1, 0, 2), k.transpose(1, 2, 0), out=o),
         torch=lambda q, k, o: o.baddbmm_(q.transpose(0, 1), k.permute(1, 2, 0), beta=0, alpha=1 / 6)),
    Case("attention values, 6 heads of 197x64", "def f(p, v): return p @ v",
         [f32(6, 197, 197, lo=0, hi=0.01), f32(6, 197, 64)], TOL,
         numpy=lambda p, v, o: np.matmul(p, v, out=o),
         torch=lambda p, v, o: torch.bmm(p, v, out=o),
         ort=ort("y = MatMul(x0, x1)", live=2)),
    Case("feature covariance, 9001x39", "def f(x): return x.T @ x / x.shape[0]", [f32(9001, 39)], TOL,
         numpy=lambda x, o: np.divide(np.matmul(x.T, x, out=o), len(x), out=o),
         torch=lambda x, o: torch.mm(x.T, x, out=o).div_(len(x))),
    Case("downmix 7.1 to stereo, 240001x8x2", "def f(x, mix): return x @ mix",
         [f32(240001, 8), f32(8, 2)], TOL, ("mix",),
         numpy=lambda x, w, o: np.matmul(x, w, out=o),
         torch=lambda x, w, o: torch.mm(x, w, out=o),
         ort=ort("y = MatMul(x0, w0)")),
    Case("descriptor similarity, 733x128x911", "def f(a, b): return a @ b.T", [f32(733, 128), f32(911, 128)], TOL,
         numpy=lambda a, b, o: np.matmul(a, b.T, out=o),
         torch=lambda a, b, o: torch.mm(a, b.T, out=o),
         ort=ort("y = Gemm<transB=1>(x0, x1)", live=2)),
    Case("speaker trial scores, 3001 pairs of 192", "def f(a, b): return reduce_dot(a, b, -1)",
         [f32(3001, 192), f32(3001, 192)], TOL,
         numpy=lambda a, b, o: np.vecdot(a, b, out=o),
         numpy_einsum=lambda a, b, o: np.einsum("nd,nd->n", a, b, out=o),
         torch=lambda a, b, o: torch.einsum("nd,nd->n", a, b)),
    Case("beams of 7 microphones, 257 bins", 'def f(x, w): return einsum("fbm,fmt->fbt", w, x)',
         [f32(257, 7, 301), f32(257, 12, 7)], TOL, ("w",),
         numpy=lambda x, w, o: np.matmul(w, x, out=o),
         torch=lambda x, w, o: torch.bmm(w, x, out=o),
         ort=ort("y = MatMul(w0, x0)")),
    Case("instance masks, 23x32 on 136x160", 'def f(c, protos): return sigmoid(einsum("nc,chw->nhw", c, protos))',
         [f32(23, 32), f32(32, 136, 160)], TOL,
         torch=lambda c, p, o: torch.mm(c, p.flatten(1), out=o.flatten(1)).sigmoid_().view(o.shape),
         ort=ort("p = Flatten(x1) m = MatMul(x0, p) s = Sigmoid(m) y = Reshape(s, w0)",
                 lambda: (np.int64([23, 136, 160]),), live=2)),
    Case("u8 by s8 dense to f32, 77x512x1376",
         "def f(x, w, scales):\n"
         "    return cast(matmul(cast(x, s32) - 121, w, dtype=s32), f32) * scales",
         [u8(77, 512), s8(512, 1376, lo=-127), f32(1376, lo=1e-4, hi=1e-3)], TOL, ("w", "scales"),
         ort=ort("m = MatMulInteger(x0, w0, w2) c = Cast<to=1>(m) y = Mul(c, w1)", lambda w, s: (w, s, np.uint8(121)))),
    Case("s8 embedding search, 19x256x4099", "def f(q, gallery): return matmul(q, gallery.T, dtype=s32)",
         [s8(19, 256), s8(4099, 256)], 0, ("gallery",),
         torch=lambda q, g, o: torch._int_mm(q, g.T, out=o),
         ort=ort("y = MatMulInteger(x0, w0)", lambda g: (g.T,))),
    # Convolutions
    Case("stem 3x3 stride 2, 353x289x3 to 24",
         'def f(x, w, b): return activation(conv(x, w, b, stride=2, padding=1), "hard_swish")',
         [f32(1, 353, 289, 3), f32(3, 3, 3, 24), f32(24)], TOL, ("w", "b"),
         torch=lambda x, w, b, o: F.hardswish(torch_nhwc(x, w, b, stride=2, padding=1), inplace=True),
         ort=ort_nhwc("c = Conv<strides=[2,2], pads=[1,1,1,1]>(t0, w0, w1) z = HardSwish(c)", kchw)),
    Case("residual 3x3, 45x61x48", "def f(x, skip, w, b): return max(conv(x, w, b, padding=1) + skip, 0)",
         [f32(1, 45, 61, 48), f32(1, 45, 61, 48), f32(3, 3, 48, 48), f32(48)], TOL, ("w", "b"),
         torch=lambda x, skip, w, b, o: torch_nhwc(x, w, b, padding=1).add_(skip).relu_(),
         ort=ort_nhwc("c = Conv<pads=[1,1,1,1]>(t0, w0, w1) a = Add(c, t1) z = Relu(a)", kchw, live=2)),
    Case("planar 1x1 with relu6, 88x33x57 to 264", "def f(x, w, b): return clamp(conv(x, w, b, axes=(2, 3)), 0, 6)",
         [f32(1, 88, 33, 57), f32(1, 1, 88, 264), f32(264)], TOL, ("w", "b"),
         torch=lambda x, w, b, o: F.conv2d(x, laid(w), b).clamp_(0, 6),
         torch_mm=lambda x, w, b, o: (
             torch.addmm(b[:, None], w[0, 0].T, x.view(88, -1), out=o.view(264, -1)).clamp_(0, 6).view(o.shape)),
         ort=ort("c = Conv(x0, w0, w1) y = Clip(c, w2, w3)", lambda w, b: kchw(w, b, np.float32(0), np.float32(6)))),
    Case("grouped 3x3, 29x39x144 in 6",
         'def f(x, w, b): return activation(conv(x, w, b, padding=1, groups=6), "relu")',
         [f32(1, 29, 39, 144), f32(3, 3, 24, 144), f32(144)], TOL, ("w", "b"),
         torch=lambda x, w, b, o: torch_nhwc(x, w, b, padding=1, groups=6).relu_(),
         ort=ort_nhwc("c = Conv<group=6, pads=[1,1,1,1]>(t0, w0, w1) z = Relu(c)", kchw)),
    Case("denoiser's last 5x5, 135x181x16 to 3", "def f(x, w, b): return conv(x, w, b, padding=2)",
         [f32(1, 135, 181, 16), f32(5, 5, 16, 3), f32(3)], TOL, ("w", "b"),
         torch=lambda x, w, b, o: torch_nhwc(x, w, b, padding=2),
         ort=ort_nhwc("z = Conv<pads=[2,2,2,2]>(t0, w0, w1)", kchw)),
    Case("dilated 1-D of 7 taps, 64x2205",
         'def f(x, w, b): return activation(conv(x, w, b, padding=9, dilation=3, axes=(2,)), "leaky_relu", 0.1)',
         [f32(1, 64, 2205), f32(7, 64, 64), f32(64)], TOL, ("w", "b"),
         torch=lambda x, w, b, o: F.leaky_relu_(F.conv1d(x, laid(w), b, padding=9, dilation=3), 0.1),
         ort=ort("c = Conv<dilations=[3], pads=[9,9]>(x0, w0, w1) y = LeakyRelu<alpha=0.1>(c)", kchw)),
    Case("decoder's transposed 4x4, 31x41x72 to 40",
         "def f(x, w, b): return max(conv_transpose(x, w, b, stride=2, padding=1), 0)",
         [f32(1, 31, 41, 72), f32(4, 4, 72, 40), f32(40)], TOL, ("w", "b"),
         torch=lambda x, w, b, o: nhwc(F.conv_transpose2d, x, laid(w, ckhw, True), b, 2, 1).relu_(),
         ort=ort_nhwc("c = ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(t0, w0, w1) z = Relu(c)", ckhw)),
    Case("vocoder's transposed 1-D by 5, 128x301 to 64",
         "def f(x, w, b): return conv_transpose(x, w, b, stride=5, padding=3, axes=(2,))",
         [f32(1, 128, 301), f32(11, 128, 64), f32(64)], TOL, ("w", "b"),
         torch=lambda x, w, b, o: F.conv_transpose1d(x, laid(w, ckhw), b, 5, 3),
         ort=ort("y = ConvTranspose<strides=[5], pads=[3,3]>(x0, w0, w1)", ckhw)),
    q_conv("quantized 3x3 stride 2, 75x101x40 to 80", (1, 75, 101, 40), (3, 3, 40, 80), 2,
           (0.02, 119), 0.004, (0.25, 131)),
    q_conv("quantized 1x1, 38x51x144 to 56", (1, 38, 51, 144), (1, 1, 144, 56), 1, (0.0235, 0), 0.006, (0.4, 126)),
]  # fmt: skip
