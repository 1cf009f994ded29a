"""24 matrix products and convolutions beside OpenBLAS, PyTorch and ONNX Runtime, written from the manual alone."""

import onnx
import onnxruntime
from kit import *

GOAL = 1.0
X_TYPE, W_SCALE, Y_TYPE = (0.02, 121), 0.004, (0.11, 117)  # Of every quantized layer. A type is (scale, offset).
XQ, WQ, YQ = f"qasymm8{X_TYPE}", f"qsymm8({W_SCALE})", f"qasymm8{Y_TYPE}"
SCALES = {
    "xs": np.float32(X_TYPE[0]), "xz": np.uint8(X_TYPE[1]), "ws": np.float32(W_SCALE), "wz": np.int8(0),
    "ys": np.float32(Y_TYPE[0]), "yz": np.uint8(Y_TYPE[1]),
}  # fmt: skip


def prepared(prepare, run):
    """A peer that calls `prepare(*inputs)` once, and then `run(what that gave, *inputs, o)`."""
    ready = []

    def peer(*arguments):
        if not ready:
            ready.append(prepare(*arguments[:-1]))
        return run(ready[0], *arguments)

    return peer


def ort(body, fed="x", fixed="w b", layout=lambda w: w, **constants):
    """ONNX Runtime on one thread. `body` computes `y`; `layout` is applied once to the first fixed input."""
    fed, helper = fed.split(), onnx.helper

    def session(*inputs):
        weights = [layout(v) if k == 0 else v for k, v in enumerate(inputs[len(fed) :])]
        values = dict(zip(fixed.split(), weights)) | constants
        graph = helper.make_graph(
            [onnx.parser.parse_node(node) for node in body.split(";")],
            "f",
            [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
             for n, v in zip(fed, inputs)],
            [helper.make_empty_tensor_value_info("y")],
            [onnx.numpy_helper.from_array(np.array(v, order="C"), n) for n, v in values.items()],
        )  # fmt: skip
        model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 20)])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    return prepared(session, lambda made, *arguments: made.run(None, dict(zip(fed, arguments)))[0])


def outputs_first(w):
    """[..., C, K] weights as [K, C, ...], for a convolution in PyTorch or ONNX."""
    return np.ascontiguousarray(np.moveaxis(np.asarray(w), (-1, -2), (0, 1)))


def inputs_first(w):
    """[..., C, K] weights as [C, K, ...], for a transposed convolution."""
    return np.ascontiguousarray(np.moveaxis(np.asarray(w), (-2, -1), (0, 1)))


def ort_nhwc(body, layout=outputs_first, **constants):
    """`body` takes planar `p` to planar `q`. ONNX Runtime folds the transposes into its own reordering if it can."""
    body = f"p = Transpose<perm=[0,3,1,2]>(x); {body}; y = Transpose<perm=[0,2,3,1]>(q)"
    return ort(body, layout=layout, **constants)


def planar(run, layout=outputs_first):
    """`run(x, w, b)` in PyTorch, with the weights laid out once."""
    return prepared(lambda x, w, b: torch.from_numpy(layout(w)), lambda w, x, _, b, o: run(x, w, b))


def channels_last(run, layout=outputs_first):
    """As `planar`, for NHWC data."""
    return prepared(
        lambda x, w, b: torch.from_numpy(layout(w)).contiguous(memory_format=torch.channels_last),
        lambda w, x, _, b, o: nhwc(run, x, w, b),
    )


def onednn(function, stride=1, padding=0, groups=1):
    """An NHWC convolution as torch.compile freezes it: weights packed once, and the activation fused."""
    geometry, ops = ([padding] * 2, [stride] * 2, [1, 1], groups), torch.ops.mkldnn
    return prepared(
        lambda x, w, b: ops._reorder_convolution_weight(
            torch.from_numpy(outputs_first(w)), *geometry, x.permute(0, 3, 1, 2).shape
        ),
        lambda w, x, _, b, o: nhwc(ops._convolution_pointwise, x, w, b, *geometry, function, [], ""),
    )


def quantized(pack, run):
    """A quantized PyTorch layer: `pack(w, b)` once, and then `run(x, packed, scale, offset)`."""

    def prepare(x, w, b=None):
        weights = torch._make_per_tensor_quantized_tensor(torch.from_numpy(outputs_first(w)), W_SCALE, 0)
        bias = None if b is None else b * (X_TYPE[0] * W_SCALE)
        return torch._make_per_tensor_quantized_tensor(x, *X_TYPE), pack(weights, bias)

    return prepared(prepare, lambda ready, *_: run(*ready, *Y_TYPE))


def quantized_conv(name, shape, taps, outputs, stride):
    p, ops = taps // 2, torch.ops.quantized
    return Case(
        name,
        f"def f(x: {XQ}[N, H, W, C], w: {WQ}[{taps}, {taps}, C, K], b: s32[K]):\n"
        f"    return conv(x, w, b, {stride}, {p}, dtype={YQ})",
        [u8(*shape), s8(taps, taps, shape[-1], outputs, lo=-63, hi=64), s32(outputs, lo=-9000, hi=9000)],
        1, ("w", "b"),
        ort=ort_nhwc(
            f"q = QLinearConv<strides=[{stride},{stride}], pads={[p] * 4}>(p, xs, xz, w, ws, wz, ys, yz, b)", **SCALES
        ),
        torch=quantized(
            lambda w, b: ops.conv2d_prepack(w, b, [stride] * 2, [p] * 2, [1, 1], 1),
            lambda x, *rest: nhwc(lambda v: ops.conv2d(v, *rest).int_repr(), x),
        ),
    )  # fmt: skip


def layer(name, body, x, w, **peers):
    """An f32 layer on `x` of this shape, with fixed weights `w` of that shape and a bias `b`."""
    inputs = [f32(*x), f32(*w, lo=-0.1, hi=0.1), f32(w[-1])]
    return Case(name, f"def f(x, w, b): return {body}", inputs, 2e-5, ("w", "b"), **peers)


def residual_torch(w, x, skip, _, b, o):
    return F.conv2d(x, w, b, padding=1).add_(skip).relu_()


CASES = [
    layer("speech encoder MLP with GELU, 375x384x1536", 'activation(x @ w + b, "gelu")', (375, 384), (384, 1536),
          torch=lambda x, w, b, o: F.gelu(torch.addmm(b, x, w, out=o)),
          ort=ort("t = MatMul(x, w); u = Add(t, b); y = Gelu(u)")),
    layer("transducer joiner on five beams, 5x640x1025", "x @ w + b", (5, 640), (640, 1025),
          numpy=lambda x, w, b, o: np.add(np.matmul(x, w, out=o), b, out=o),
          torch=lambda x, w, b, o: torch.addmm(b, x, w, out=o),
          ort=ort("y = Gemm(x, w, b)")),
    Case("log mel bands, 1001x201x80", "def f(power, bank): return log(power @ bank + 1e-6)",
         [f32(1001, 201, lo=0), f32(201, 80, lo=0, hi=0.05)], 2e-5, ("bank",),
         numpy=lambda x, w, o: np.log(np.add(np.matmul(x, w, out=o), 1e-6, out=o), out=o),
         torch=lambda x, w, o: torch.mm(x, w, out=o).add_(1e-6).log_(),
         ort=ort("t = MatMul(x, w); u = Add(t, tiny); y = Log(u)", tiny=np.float32(1e-6))),
    Case("one token against tied embeddings, 8003x288", "def f(h, table): return table @ h",
         [f32(288), f32(8003, 288)], 2e-5, ("table",),
         numpy=lambda h, w, o: np.matmul(w, h, out=o),
         torch=lambda h, w, o: torch.mv(w, h, out=o),
         ort=ort("y = MatMul(x, w)", layout=np.transpose)),
    Case("attention scores, 6 heads of 64, 197 tokens", 'def f(q, k): return einsum("qhd,khd->hqk", q, k) * 0.125',
         [f32(197, 6, 64), f32(197, 6, 64)], 2e-5,
         numpy=lambda q, k, o: np.multiply(np.matmul(q.transpose(1, 0, 2), k.transpose(1, 2, 0), out=o), 0.125, out=o),
         torch=lambda q, k, o: torch.baddbmm(o, q.permute(1, 0, 2), k.permute(1, 2, 0), beta=0, alpha=0.125, out=o)),
    Case("attention values, 4 heads of 36, 249 frames", "def f(p, v): return matmul(p, v)",
         [f32(2, 4, 249, 249, lo=0, hi=0.008), f32(2, 4, 249, 36)], 2e-5,
         numpy=lambda p, v, o: np.matmul(p, v, out=o),
         torch=lambda p, v, o: torch.matmul(p, v, out=o),
         ort=ort("y = MatMul(p, v)", "p v")),
    Case("descriptor similarities, 811x128x1013", "def f(a, b): return a @ b.T", [f32(811, 128), f32(1013, 128)], 2e-5,
         numpy=lambda a, b, o: np.matmul(a, b.T, out=o),
         torch=lambda a, b, o: torch.mm(a, b.T, out=o),
         ort=ort("y = Gemm<transB=1>(a, b)", "a b")),
    Case("feature covariance, 9001x39", "def f(x: f32[T, D]): return x.T @ x / T", [f32(9001, 39)], 2e-5,
         numpy=lambda x, o: np.divide(np.matmul(x.T, x, out=o), len(x), out=o),
         torch=lambda x, o: torch.addmm(o, x.T, x, beta=0, alpha=1 / len(x), out=o)),
    Case("instance masks from prototypes, 37x32x96x160", 'def f(c, p): return sigmoid(einsum("nc,chw->nhw", c, p))',
         [f32(37, 32), f32(32, 96, 160)], 2e-5,
         torch=lambda c, p, o: torch.mm(c, p.flatten(1), out=o.flatten(1)).sigmoid_().view(o.shape),
         numpy=lambda c, p, o: special.expit((c @ p.reshape(32, -1)).reshape(o.shape), out=o),
         ort=ort("m = Flatten(p); t = MatMul(c, m); u = Sigmoid(t); y = Reshape(u, shape)", "c p",
                 shape=np.int64([37, 96, 160]))),
    Case("16 spectral bands to RGB, 271x511", "def f(cube, curves): return cube @ curves",
         [f32(271, 511, 16, lo=0), f32(16, 3, lo=0)], 2e-5, ("curves",),
         numpy=lambda x, w, o: np.matmul(x.reshape(-1, 16), w, out=o.reshape(-1, 3)).reshape(o.shape),
         torch=lambda x, w, o: torch.matmul(x, w, out=o),
         ort=ort("y = MatMul(x, w)")),
    Case("tracks against their galleries, 301x17x96", "def f(q, seen): return reduce_dot(seen, q[:, None], -1)",
         [f32(301, 96), f32(301, 17, 96)], 2e-5,
         numpy=lambda q, g, o: np.matvec(g, q, out=o),
         numpy_einsum=lambda q, g, o: np.einsum("nd,nkd->nk", q, g, out=o),
         torch=lambda q, g, o: torch.bmm(q[:, None], g.mT)[:, 0]),
    Case("quantized dense layer, 99x312x1200",
         f"def f(x: {XQ}[M, K], w: {WQ}[K, N]): return matmul(x, w, dtype={YQ})",
         [u8(99, 312), s8(312, 1200, lo=-63, hi=64)], 1, ("w",),
         ort=ort("y = QLinearMatMul(x, xs, xz, w, ws, wz, ys, yz)", **SCALES),
         torch=quantized(torch.ops.quantized.linear_prepack, lambda *a: torch.ops.quantized.linear(*a).int_repr())),
    Case("s8 faces against a gallery, 33x256x4099", "def f(q, gallery): return matmul(q, gallery.T, dtype=s32)",
         [s8(33, 256), s8(4099, 256)], 0, ("gallery",),
         torch=lambda q, g, o: torch._int_mm(q, g.T, out=o),
         ort=ort("y = MatMulInteger(x, w)", layout=np.transpose)),
    layer("stem 3x3/2 with hard swish, 257x353x3 to 24", 'activation(conv(x, w, b, 2, 1), "hard_swish")',
          (1, 257, 353, 3), (3, 3, 3, 24),
          torch=channels_last(lambda x, w, b: F.hardswish(F.conv2d(x, w, b, 2, 1), inplace=True)),
          torch_packed=onednn("hardswish", 2, 1),
          ort=ort_nhwc("t = Conv<strides=[2,2], pads=[1,1,1,1]>(p, w, b); q = HardSwish(t)")),
    Case("planar residual 3x3, 48x45x77",
         "def f(x, skip, w, b): return max(conv(x, w, b, padding=1, axes=(2, 3)) + skip, 0)",
         [f32(1, 48, 45, 77), f32(1, 48, 45, 77), f32(3, 3, 48, 48, lo=-0.1, hi=0.1), f32(48)], 2e-5, ("w", "b"),
         torch=prepared(lambda x, skip, w, b: torch.from_numpy(outputs_first(w)), residual_torch),
         ort=ort("t = Conv<pads=[1,1,1,1]>(x, w, b); u = Add(t, s); y = Relu(u)", "x s", layout=outputs_first)),
    layer("projection 1x1, 38x50x144 to 40", "conv(x, w, b)", (1, 38, 50, 144), (1, 1, 144, 40),
          torch=lambda x, w, b, o: torch.addmm(b, x.view(-1, 144), w[0, 0], out=o.view(-1, 40)).view(o.shape),
          torch_packed=onednn("none"),
          numpy=lambda x, w, b, o: np.add((x.reshape(-1, 144) @ w[0, 0]).reshape(o.shape), b, out=o),
          ort=ort("t = MatMul(x, w); y = Add(t, b)", layout=lambda w: w[0, 0])),
    layer("planar 5x5 on luma with tanh, 135x241 to 56", "tanh(conv(x, w, b, padding=2, axes=(2, 3)))",
          (1, 1, 135, 241), (5, 5, 1, 56),
          torch=planar(lambda x, w, b: F.conv2d(x, w, b, padding=2).tanh_()),
          ort=ort("t = Conv<pads=[2,2,2,2]>(x, w, b); y = Tanh(t)", layout=outputs_first)),
    layer("dilated 1-D, 7 taps, 64x4001", 'activation(conv(x, w, b, 1, 15, 5, axes=(2,)), "leaky_relu", 0.1)',
          (1, 64, 4001), (7, 64, 64),
          torch=planar(lambda x, w, b: F.leaky_relu_(F.conv1d(x, w, b, 1, 15, 5), 0.1)),
          ort=ort("t = Conv<pads=[15,15], dilations=[5]>(x, w, b); y = LeakyRelu<alpha=0.1>(t)", layout=outputs_first)),
    layer("3x3 in 13 groups, 2x28x37x208", "max(conv(x, w, b, padding=1, groups=13), 0)",
          (2, 28, 37, 208), (3, 3, 16, 208),
          torch=channels_last(lambda x, w, b: F.conv2d(x, w, b, padding=1, groups=13).relu_()),
          torch_packed=onednn("relu", 1, 1, 13),
          ort=ort_nhwc("t = Conv<pads=[1,1,1,1], group=13>(p, w, b); q = Relu(t)")),
    layer("deep 3x3/2 with SiLU, 23x39x192 to 384", 'activation(conv(x, w, b, 2, 1), "swish", 1)',
          (1, 23, 39, 192), (3, 3, 192, 384),
          torch=channels_last(lambda x, w, b: F.silu(F.conv2d(x, w, b, 2, 1), inplace=True)),
          torch_packed=onednn("swish", 2, 1),
          ort=ort_nhwc("t = Conv<strides=[2,2], pads=[1,1,1,1]>(p, w, b); s = Sigmoid(t); q = Mul(t, s)")),
    layer("pose head transposed 4x4/2, 32x24x96 to 72", "max(conv_transpose(x, w, b, 2, 1), 0)",
          (1, 32, 24, 96), (4, 4, 96, 72),
          torch=channels_last(lambda x, w, b: F.conv_transpose2d(x, w, b, 2, 1).relu_(), inputs_first),
          ort=ort_nhwc("t = ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(p, w, b); q = Relu(t)", inputs_first)),
    layer("codec transposed 1-D 10/5, 128x601 to 64", "conv_transpose(x, w, b, 5, 3, output_padding=1, axes=(2,))",
          (1, 128, 601), (10, 128, 64),
          torch=planar(lambda x, w, b: F.conv_transpose1d(x, w, b, 5, 3, 1), inputs_first),
          ort=ort("y = ConvTranspose<strides=[5], pads=[3,3], output_padding=[1]>(x, w, b)", layout=inputs_first)),
    quantized_conv("quantized 3x3, 41x55x32 to 56", (1, 41, 55, 32), 3, 56, 1),
    quantized_conv("quantized stem 7x7/2, 193x321x3 to 32", (1, 193, 321, 3), 7, 32, 2),
]  # fmt: skip
