"""24 matrix products and convolutions from camera, audio and quantized models, written from the manual alone."""

import onnxruntime as ort
from kit import *
from onnx import helper, numpy_helper

GOAL = 1.0


def node(op, inputs, output, **attributes):
    return helper.make_node(op, inputs.split(), [output], **attributes)


def onnx(nodes, feeds="x", constants=lambda w, b: {"w": w, "b": b}):
    """An ONNX Runtime peer on one thread. Its session is made once, and its inputs and `y` are bound in place."""
    made = {}

    def describe(name, a):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)

    def prepare(*arguments, o):
        live = dict(zip(feeds.split(), arguments, strict=False))
        weights = [numpy_helper.from_array(np.array(v), k) for k, v in constants(*arguments[len(live) :]).items()]
        graph = helper.make_graph(nodes, "f", [describe(*kv) for kv in live.items()], [describe("y", o)], weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads, options.log_severity_level = 1, 1, 3
        session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        binding = session.io_binding()
        for name, a in live.items():
            binding.bind_cpu_input(name, a)
        binding.bind_output("y", "cpu", 0, o.dtype, o.shape, o.ctypes.data)
        return partial(session.run_with_iobinding, binding), o

    def peer(*arguments):
        if not made:
            made["run"], made["y"] = prepare(*arguments[:-1], o=arguments[-1])
        made["run"]()
        return made["y"]

    return peer


def out_in(w, transposed=False):
    """Weights as [K, C, ...], or as [C, K, ...] for a transposed convolution."""
    n = w.ndim
    return w.transpose(*((n - 2, n - 1) if transposed else (n - 1, n - 2)), *range(n - 2))


@cache
def torch_weights(w, transposed, is_last):
    w = torch.from_numpy(out_in(w.numpy(), transposed))
    return w.contiguous(memory_format=torch.channels_last if is_last and w.ndim == 4 else torch.contiguous_format)


def around(rank, is_last, middle):
    """Nodes from `x` to `y`, given those from `a` to `z` that want their channels first."""
    if not is_last:
        return [node("Identity", "x", "a"), *middle, node("Identity", "z", "y")]
    first, last = [0, rank + 1, *range(1, rank + 1)], [0, *range(2, rank + 2), 1]
    return [node("Transpose", "x", "a", perm=first), *middle, node("Transpose", "z", "y", perm=last)]


ACTIVATIONS = {  # In tdsl, in PyTorch and in ONNX
    None: ("y", lambda y: y, "Identity", {}),
    "relu": ("max(y, 0)", torch.relu_, "Relu", {}),
    "leaky": ('activation(y, "leaky_relu", 0.1)', lambda y: F.leaky_relu_(y, 0.1), "LeakyRelu", {"alpha": 0.1}),
    "hard_swish": ('activation(y, "hard_swish")', partial(F.hardswish, inplace=True), "HardSwish", {}),
    "gelu": ('activation(y, "gelu")', F.gelu, "Gelu", {}),
    "sigmoid": ("sigmoid(y)", torch.sigmoid_, "Sigmoid", {}),
}


def layer(name, x, w, act=None, *, is_last=True, transposed=False, stride=1, padding=0, dilation=1, groups=1):
    """A convolution with a bias, of channels-last or planar data. `x` and `w` are shapes."""
    rank, (result, torch_act, onnx_act, attributes) = len(w) - 2, ACTIVATIONS[act]
    s, p, d = (v if isinstance(v, tuple) else (v,) * rank for v in (stride, padding, dilation))
    op, axes = "conv_transpose" if transposed else "conv", None if is_last else tuple(range(2, rank + 2))
    call = f"{op}(x, w, b, {s}, {tuple((k, k) for k in p)}, {d}, {groups}, axes={axes or tuple(range(1, rank + 1))})"
    function = partial(getattr(F, f"{op}{rank}d"), stride=s, padding=p, dilation=d, groups=groups)

    def pytorch(x, w, b, o):
        y = torch_act(function(x.movedim(-1, 1) if is_last else x, torch_weights(w, transposed, is_last), b))
        return y.movedim(1, -1) if is_last else y

    kind = "ConvTranspose" if transposed else "Conv"
    middle = [node(kind, "a w b", "c", strides=s, pads=p * 2, dilations=d, group=groups),
              node(onnx_act, "c", "z", **attributes)]
    return Case(name, f"def f(x, w, b):\n    y = {call}\n    return {result}",
                [f32(*x), f32(*w, lo=-0.1, hi=0.1), f32(w[-1])], 1e-4, ("w", "b"), torch=pytorch,
                onnxruntime=onnx(around(rank, is_last, middle), "x", lambda w, b: {"w": out_in(w, transposed), "b": b}))


def quantized(w, b, w_scale, out_offset):
    """The constants of a QLinearConv."""
    return {"xs": np.float32(0.02), "xz": np.uint8(114), "w": w, "ws": np.float32(w_scale), "b": b,
            "wz": np.zeros(np.shape(w_scale), "i1"), "ys": np.float32(0.08), "yz": np.uint8(out_offset)}


@cache
def packed(w, b, stride, padding):
    weights = torch._make_per_tensor_quantized_tensor(torch_weights(w, False, True), 0.002, 0)
    return torch.ops.quantized.conv2d_prepack(weights, b * (0.02 * 0.002), [stride] * 2, [padding] * 2, [1, 1], 1)


@cache
def codes(x):
    return torch._make_per_tensor_quantized_tensor(x, 0.02, 114)


def quantized_layer(name, x, w, stride, padding, offset):
    source = f"""def f(x: qasymm8(0.02, 114)[N, H, W, C], w: qsymm8(0.002)[{w[0]}, {w[1]}, C, K], b: s32[K]):
    return conv(x, w, b, {stride}, {padding}, dtype=qasymm8(0.08, {offset}))"""
    middle = [node("QLinearConv", "a xs xz w ws wz ys yz b", "z", strides=[stride] * 2, pads=[padding] * 4)]

    def pytorch(x, w, b, o):
        return nhwc(lambda v: torch.ops.quantized.conv2d(v, packed(w, b, stride, padding), 0.08, offset).int_repr(),
                    codes(x))

    return Case(name, source, [u8(*x), s8(*w, lo=-63, hi=64), s32(w[-1], lo=-9000, hi=9000)], 1, ("w", "b"),
                onnxruntime=onnx(around(2, True, middle), "x", lambda w, b: quantized(out_in(w), b, 0.002, offset)),
                torch=pytorch)


def numpy_dense(x, w, b, o):
    return np.add(np.matmul(x, w, out=o), b, out=o)


def numpy_gelu(y):
    return 0.5 * y * (1 + special.erf(y * np.float32(0.5**0.5)))


CASES = [
    Case("speech encoder feed-forward with gelu", 'def f(x, w, b): return activation(x @ w + b, "gelu")',
         [f32(187, 384), f32(384, 1536, lo=-0.1, hi=0.1), f32(1536)], 1e-4, ("w", "b"),
         numpy=lambda x, w, b, o: numpy_gelu(numpy_dense(x, w, b, o)),
         torch=lambda x, w, b, o: F.gelu(torch.addmm(b, x, w, out=o)),
         onnxruntime=onnx([node("Gemm", "x w b", "h"), node("Gelu", "h", "y")])),
    Case("transducer joiner on a beam of five", "def f(x, w, b): return x @ w.T + b",
         [f32(5, 640), f32(1025, 640), f32(1025)], 1e-4, ("w", "b"),
         numpy=lambda x, w, b, o: numpy_dense(x, w.T, b, o), torch=lambda x, w, b, o: F.linear(x, w, b),
         onnxruntime=onnx([node("Gemm", "x w b", "y", transB=1)])),
    Case("one face against a gallery", "def f(gallery, face): return gallery @ face", [f32(9173, 192), f32(192)], 1e-4,
         numpy=lambda g, v, o: np.matmul(g, v, out=o), torch=lambda g, v, o: torch.mv(g, v, out=o)),
    Case("descriptor similarities of two frames", "def f(a, b): return a @ b.T", [f32(1213, 64), f32(987, 64)], 1e-4,
         numpy=lambda a, b, o: np.matmul(a, b.T, out=o), torch=lambda a, b, o: torch.mm(a, b.T, out=o),
         onnxruntime=onnx([node("Gemm", "a b", "y", transB=1)], "a b", dict)),
    Case("covariance of spectral bands", "def f(x): return x.T @ x / 20448", [f32(20449, 103)], 1e-4,
         numpy=lambda x, o: np.divide(np.matmul(x.T, x, out=o), 20448, out=o),
         torch=lambda x, o: torch.addmm(o, x.T, x, beta=0, alpha=1 / 20448, out=o)),
    Case("attention weights times values", 'def f(p, v): return einsum("hqk,khd->hqd", p, v)',
         [f32(6, 257, 257, lo=0), f32(257, 6, 48)], 1e-4,
         numpy=lambda p, v, o: np.matmul(p, v.transpose(1, 0, 2), out=o),
         torch=lambda p, v, o: torch.bmm(p, v.transpose(0, 1), out=o),
         onnxruntime=onnx([node("Transpose", "v", "t", perm=[1, 0, 2]), node("MatMul", "p t", "y")], "p v", dict)),
    Case("instance masks from prototypes", 'def f(c, p): return sigmoid(einsum("nc,chw->nhw", c, p))',
         [f32(23, 32), f32(32, 96, 160)], 1e-4,
         numpy=lambda c, p, o: special.expit((c @ p.reshape(32, -1)).reshape(o.shape), out=o),
         torch=lambda c, p, o: torch.mm(c, p.view(32, -1), out=o.view(23, -1)).sigmoid_().view(o.shape)),
    Case("ambisonic decoder for 22 speakers", "def f(x, w): return w @ x", [f32(16, 44100), f32(22, 16)], 1e-4, ("w",),
         numpy=lambda x, w, o: np.matmul(w, x, out=o), torch=lambda x, w, o: torch.mm(w, x, out=o),
         onnxruntime=onnx([node("MatMul", "w x", "y")], "x", lambda w: {"w": w})),
    Case("band-split projections", 'def f(x, w, b): return einsum("bti,bio->bto", x, w) + b',
         [f32(31, 173, 34), f32(31, 34, 96), f32(31, 1, 96)], 1e-4, ("w", "b"),
         numpy=numpy_dense, torch=lambda x, w, b, o: torch.baddbmm(b, x, w, out=o),
         onnxruntime=onnx([node("MatMul", "x w", "h"), node("Add", "h b", "y")])),
    Case("attentive pooling of speaker frames", "def f(x, a): return reduce_dot(x, a[:, :, None], 1)",
         [f32(7, 301, 768), f32(7, 301, lo=0)], 1e-4,
         numpy=lambda x, a, o: np.matmul(a[:, None], x, out=o[:, None])[:, 0],
         torch=lambda x, a, o: torch.bmm(a[:, None], x, out=o[:, None])[:, 0]),
    Case("int8 queries against an index", "def f(x, w): return matmul(x, w.T, dtype=s32)",
         [s8(37, 256), s8(5003, 256)], 0, ("w",),
         torch=lambda x, w, o: torch._int_mm(x, w.T, out=o),
         onnxruntime=onnx([node("MatMulInteger", "x w", "y")], "x", lambda w: {"w": w.T})),
    Case("int8 projection with a scale for each channel",
         "def f(x, w, s, b): return cast(matmul(cast(x, s32) - 121, w, dtype=s32), f32) * s + b",
         [u8(149, 576), s8(576, 312, lo=-63, hi=64), f32(312, lo=1e-5, hi=1e-4), f32(312)], 1e-5, ("w", "s", "b"),
         onnxruntime=onnx([node("MatMulInteger", "x w z", "i"), node("Cast", "i", "r", to=1), node("Mul", "r s", "h"),
                           node("Add", "h b", "y")], "x", lambda w, s, b: dict(w=w, s=s, b=b, z=np.uint8(121)))),
    layer("detector stem 3x3 stride 2", (1, 353, 625, 3), (3, 3, 3, 24), "hard_swish", stride=2, padding=1),
    layer("denoiser 3x3 of 48 channels", (1, 91, 121, 48), (3, 3, 48, 48), "relu", padding=1),
    layer("planar deep 3x3 on a small map", (1, 192, 13, 21), (3, 3, 192, 256), "leaky", is_last=False, padding=1),
    layer("pointwise expansion of face crops", (3, 28, 28, 40), (1, 1, 40, 240), "hard_swish"),
    layer("grouped 3x3 of a RegNet", (1, 30, 45, 152), (3, 3, 8, 152), "relu", padding=1, groups=19),
    layer("matte head 5x5", (1, 135, 241, 16), (5, 5, 16, 1), "sigmoid", padding=2),
    layer("vocoder dilated 7 taps", (1, 64, 5513), (7, 64, 64), "leaky", is_last=False, padding=9, dilation=3),
    layer("spectrogram encoder 2x5", (1, 201, 161, 16), (2, 5, 16, 32), "relu", stride=(1, 2), padding=(0, 2)),
    layer("codec upsampler by 5", (1, 128, 377), (10, 128, 64), is_last=False, transposed=True, stride=5, padding=3),
    layer("pose decoder 4x4 stride 2", (1, 23, 17, 96), (4, 4, 96, 72), "relu", transposed=True, stride=2, padding=1),
    quantized_layer("int8 3x3 stride 2", (1, 97, 129, 56), (3, 3, 56, 112), 2, 1, 0),
    quantized_layer("int8 pointwise projection", (1, 57, 75, 144), (1, 1, 144, 40), 1, 0, 131),
]  # fmt: skip
