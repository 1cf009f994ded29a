"""Matrix products and convolutions from real models and signal processing, written from the manual alone."""

from kit import *

GOAL = 1.0


def once(prepare):
    """Remember `prepare(*arrays)` for these very objects, which need not be hashable."""
    made = {}

    def get(*arrays):
        key = tuple(map(id, arrays))
        if key not in made:
            made[key] = prepare(*arrays), arrays
        return made[key][0]

    return get


def ort(body, names, constants=dict):
    """An ONNX Runtime peer that writes into `o`. The first inputs are `names`; `constants` takes the rest."""
    names = names.split()

    @once
    def session(*arrays):
        import onnx
        import onnx.parser
        import onnxruntime

        *inputs, o = arrays
        kinds = {"float32": "float", "uint8": "uint8", "int8": "int8", "int32": "int32"}
        fed = dict(zip(names, inputs))
        head = ", ".join(f"{kinds[a.dtype.name]}{list(a.shape)} {n}" for n, a in fed.items())
        model = onnx.parser.parse_model(
            '<ir_version: 10, opset_import: ["" : 21]>\n'
            f"g ({head}) => ({kinds[o.dtype.name]}{list(o.shape)} o) {{\n{body.replace(';', chr(10))}\n}}"
        )
        for n, a in constants(*inputs[len(names) :]).items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(a, order="C"), n))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        made = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        binding = made.io_binding()
        for n, a in fed.items():
            binding.bind_input(n, "cpu", 0, a.dtype, a.shape, a.ctypes.data)
        binding.bind_output("o", "cpu", 0, o.dtype, o.shape, o.ctypes.data)
        return partial(made.run_with_iobinding, binding)

    def peer(*arrays):
        session(*arrays)()
        return arrays[-1]

    return peer


def ort_nhwc(body, constants):
    """`body` makes `y` of `t` in NCHW. ONNX Runtime folds the transposes into its own changes of layout."""
    return ort(f"t = Transpose<perm=[0,3,1,2]>(x); {body}; o = Transpose<perm=[0,2,3,1]>(y)", "x", constants)


def plain(w, b):
    return {"w": w, "b": b}


def onnx_conv(w, b):
    return {"w": w.transpose(3, 2, 0, 1), "b": b}


@cache
def last(w):
    """[KH, KW, C, K] as channels-last [K, C, KH, KW]."""
    return w.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)


@cache
def laid(w, *axes):
    return w.permute(*axes).contiguous()


@cache
def dnn_weights(w, shape, stride, padding, dilation, groups):
    return torch.ops.mkldnn._reorder_convolution_weight(
        last(w if w.ndim == 4 else w[None]), padding, stride, dilation, groups, shape
    )


def dnn_conv(x, w, b, stride=(1, 1), padding=(0, 0), dilation=(1, 1), groups=1, post="none", scalars=()):
    """oneDNN on NHWC with packed weights and a fused activation: what `torch.compile` calls for a frozen model."""
    x = x.permute(0, 3, 1, 2)
    packed = dnn_weights(w, x.shape, stride, padding, dilation, groups)
    y = torch.ops.mkldnn._convolution_pointwise(x, packed, b, padding, stride, dilation, groups, post, scalars, "")
    return y.permute(0, 2, 3, 1)


@cache
def dnn_transposed(w):
    return torch.ops.mkldnn._reorder_convolution_transpose_weight(
        last(laid(w, 0, 1, 3, 2)), [1, 1], [0, 0], [2, 2], [1, 1], 1, [1, 128, 32, 32]
    )


@cache
def dnn_matrix(w, rows):
    return torch.ops.mkldnn._reorder_linear_weight(laid(w, 1, 0), rows)


def dnn_linear(x, w, b, post="none", algorithm=""):
    return torch.ops.mkldnn._linear_pointwise(x, dnn_matrix(w, len(x)), b, post, [], algorithm)


def np_dense(x, w, b, o):
    return np.add(np.matmul(x, w, out=o), b, out=o)


def np_mlp(x, w1, b1, w2, b2, o):
    h = x @ w1
    h += b1
    return np_dense(np.maximum(h, 0, out=h), w2, b2, o)


def np_attention(q, k, v, o):
    s = (q * np.float32(q.shape[-1] ** -0.5)) @ k.mT
    s -= s.max(-1, keepdims=True)
    np.exp(s, out=s)
    return np.divide(np.matmul(s, v, out=o), s.sum(-1, keepdims=True), out=o)


def ort_attention(depth):
    return ort(
        "t = Transpose<perm=[0,2,1]>(k); s = MatMul(q, t); z = Mul(s, c); p = Softmax<axis=-1>(z); o = MatMul(p, v)",
        "q k v",
        lambda: {"c": np.float32(depth**-0.5)},
    )


def sdpa(q, k, v, o):
    return F.scaled_dot_product_attention(q[None], k[None], v[None])[0]


def np_covariance(x, o):
    c = x - x.mean(1, keepdims=True)
    return np.divide(np.matmul(c, c.T, out=o), x.shape[1] - 1, out=o)


def torch_covariance(x, o):
    c = x - x.mean(1, keepdim=True)
    return torch.addmm(o, c, c.T, beta=0, alpha=1 / (x.shape[1] - 1), out=o)


def np_polyphase(x, h, o):
    rows = np.lib.stride_tricks.sliding_window_view(x, len(h), axis=1)[:, ::4]
    return np.einsum("ctk,k->ct", rows, h, out=o)


# Quantized layers: x is (0.02, 128), the weights 0.01, the result (0.25, 120), and the bias is in steps.
def onnx_quantized(w, b):
    return {
        "xs": np.float32(0.02), "xz": np.uint8(128), "w": w.transpose(3, 2, 0, 1), "ws": np.float32(0.01),
        "wz": np.int8(0), "ys": np.float32(0.25), "yz": np.uint8(120), "b": b,
    }  # fmt: skip


@cache
def codes(x):
    return torch._make_per_tensor_quantized_tensor(x, 0.02, 128)


@cache
def packed_conv(w, b, padding):
    weights = torch._make_per_tensor_quantized_tensor(laid(w, 3, 2, 0, 1), 0.01, 0)
    return torch.ops.quantized.conv2d_prepack(weights, b * (0.02 * 0.01), [1, 1], [padding] * 2, [1, 1], 1)


def torch_quantized_conv(padding, x, w, b, o):
    return nhwc(torch.ops.quantized.conv2d, codes(x), packed_conv(w, b, padding), 0.25, 120).int_repr()


@cache
def packed_linear(w):
    return torch.ops.quantized.linear_prepack(torch._make_per_tensor_quantized_tensor(laid(w, 1, 0), 0.01, 0), None)


WB = ("w", "b")
TOL = 2e-5

CASES = [
    Case(
        "vit_small_ffn_gelu",
        """
def f(x: f32[T, D], w: f32[D, E], b: f32[E]):
    return activation(x @ w + b, "gelu")
""",
        [f32(197, 384), f32(384, 1536, lo=-0.1, hi=0.1), f32(1536)],
        TOL,
        WB,
        torch=lambda x, w, b, o: torch.ops.aten.gelu_(torch.addmm(b, x, w, out=o)),
        torch_packed=lambda x, w, b, o: dnn_linear(x, w, b, "gelu", "none"),
        ort=ort("y = Gemm(x, w, b); o = Gelu(y)", "x", plain),
    ),
    Case(
        "llm_decode_projection",
        """
def f(x: f32[1, D], w: f32[E, D]):
    return x @ w.T
""",
        [f32(1, 896), f32(4864, 896)],
        TOL,
        ("w",),
        numpy=lambda x, w, o: np.matmul(x, w.T, out=o),
        torch=lambda x, w, o: torch.mm(x, w.T, out=o),
        ort=ort("o = MatMul(x, w)", "x", lambda w: {"w": w.T}),
    ),
    Case(
        "recommender_mlp_batch16",
        """
def f(x: f32[B, D], w1: f32[D, E], b1: f32[E], w2: f32[E, K], b2: f32[K]):
    hidden = max(x @ w1 + b1, 0)
    return hidden @ w2 + b2
""",
        [f32(16, 479), f32(479, 512), f32(512), f32(512, 256), f32(256)],
        TOL,
        ("w1", "b1", "w2", "b2"),
        numpy=np_mlp,
        torch=lambda x, w1, b1, w2, b2, o: torch.addmm(b2, torch.addmm(b1, x, w1).relu_(), w2, out=o),
        torch_packed=lambda x, w1, b1, w2, b2, o: dnn_linear(dnn_linear(x, w1, b1, "relu"), w2, b2),
        ort=ort(
            "h = Gemm(x, w1, b1); r = Relu(h); o = Gemm(r, w2, b2)",
            "x",
            lambda w1, b1, w2, b2: {"w1": w1, "b1": b1, "w2": w2, "b2": b2},
        ),
    ),
    Case(
        "descriptor_similarity",
        """
def f(a: f32[M, D], b: f32[N, D]):
    return a @ b.T
""",
        [f32(900, 128), f32(1100, 128)],
        TOL,
        numpy=lambda a, b, o: np.matmul(a, b.T, out=o),
        torch=lambda a, b, o: torch.mm(a, b.T, out=o),
        ort=ort("o = Gemm<transB=1>(a, b)", "a b"),
    ),
    Case(
        "eeg_covariance",
        """
def f(x: f32[C, T]):
    centred = x - reduce_mean(x, 1, keepdims=True)
    return centred @ centred.T / (T - 1)
""",
        [f32(64, 5000)],
        TOL,
        numpy=np_covariance,
        torch=torch_covariance,
        ort=ort(
            "m = ReduceMean(x, axes); c = Sub(x, m); o = Gemm<transB=1, alpha=0.00020004>(c, c)",
            "x",
            lambda: {"axes": np.int64([1])},
        ),
    ),
    Case(
        "whisper_mel_projection",
        """
def f(power: f32[B, T], filters: f32[M, B]):
    return filters @ power
""",
        [f32(201, 3000, lo=0), f32(80, 201, lo=0)],
        TOL,
        ("filters",),
        numpy=lambda p, w, o: np.matmul(w, p, out=o),
        torch=lambda p, w, o: torch.mm(w, p, out=o),
        ort=ort("o = MatMul(w, p)", "p", lambda w: {"w": w}),
    ),
    Case(
        "instance_masks_einsum",
        """
def f(coefficients: f32[Q, C], prototypes: f32[C, H, W]):
    return sigmoid(einsum("qc,chw->qhw", coefficients, prototypes))
""",
        [f32(25, 32), f32(32, 160, 160)],
        TOL,
        torch=lambda c, p, o: torch.mm(c, p.flatten(1), out=o.flatten(1)).sigmoid_().view_as(o),
        numpy=lambda c, p, o: special.expit(np.matmul(c, p.reshape(len(p), -1)).reshape(o.shape), out=o),
        ort=ort(
            "r = Reshape(p, flat); m = MatMul(c, r); s = Sigmoid(m); o = Reshape(s, back)",
            "c p",
            lambda: {"flat": np.int64([0, -1]), "back": np.int64([25, 160, 160])},
        ),
    ),
    Case(
        "dlrm_feature_interaction",
        """
def f(x: f32[B, N, D]):
    return einsum("bid,bjd->bij", x, x)
""",
        [f32(256, 27, 64)],
        TOL,
        numpy=lambda x, o: np.matmul(x, x.mT, out=o),
        torch=lambda x, o: torch.bmm(x, x.mT, out=o),
        ort=ort("t = Transpose<perm=[0,2,1]>(x); o = MatMul(x, t)", "x"),
    ),
    Case(
        "minilm_self_attention",
        """
def f(q: f32[H, T, 32], k: f32[H, S, 32], v: f32[H, S, 32]):
    return softmax(q @ k.mT * 32 ** -0.5) @ v
""",
        [f32(12, 256, 32)] * 3,
        TOL,
        torch=sdpa,
        numpy=np_attention,
        ort=ort_attention(32),
    ),
    Case(
        "grouped_query_decode_attention",
        """
def f(q: f32[H, G, 128], k: f32[H, S, 128], v: f32[H, S, 128]):
    scores = einsum("hgd,hsd->hgs", q, k) * 128 ** -0.5
    return einsum("hgs,hsd->hgd", softmax(scores), v)
""",
        [f32(8, 4, 128), f32(8, 700, 128), f32(8, 700, 128)],
        TOL,
        torch=sdpa,
        numpy=np_attention,
        ort=ort_attention(128),
    ),
    Case(
        "resnet_stage3_3x3_relu",
        """
def f(x: f32[N, H, W, C], w: f32[3, 3, C, K], b: f32[K]):
    return activation(conv(x, w, b, padding=1), "relu")
""",
        [f32(1, 14, 14, 256), f32(3, 3, 256, 256), f32(256)],
        TOL,
        WB,
        torch=lambda x, w, b, o: nhwc(F.conv2d, x, last(w), b, 1, 1).relu_(),
        torch_packed=lambda x, w, b, o: dnn_conv(x, w, b, padding=(1, 1), post="relu"),
        ort=ort_nhwc("c = Conv<pads=[1,1,1,1]>(t, w, b); y = Relu(c)", onnx_conv),
    ),
    Case(
        "yolo_stem_planar_silu",
        """
def f(x: f32[N, 3, H, W], w: f32[3, 3, 3, K], b: f32[K]):
    y = conv(x, w, b, stride=2, padding=1, axes=(2, 3))
    return y * sigmoid(y)
""",
        [f32(1, 3, 384, 640, lo=0), f32(3, 3, 3, 16), f32(16)],
        TOL,
        WB,
        torch=lambda x, w, b, o: F.silu(F.conv2d(x, laid(w, 3, 2, 0, 1), b, 2, 1), inplace=True),
        torch_last=lambda x, w, b, o: o.copy_(F.silu(F.conv2d(x, last(w), b, 2, 1), inplace=True)),
        ort=ort("c = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w, b); s = Sigmoid(c); o = Mul(c, s)", "x", onnx_conv),
    ),
    Case(
        "mobilenet_expand_relu6",
        """
def f(x: f32[N, H, W, C], w: f32[1, 1, C, K], b: f32[K]):
    return clamp(conv(x, w, b), 0, 6)
""",
        [f32(1, 56, 56, 24), f32(1, 1, 24, 144), f32(144)],
        TOL,
        WB,
        torch=lambda x, w, b, o: torch.addmm(b, x.view(-1, 24), w[0, 0], out=o.view(-1, 144)).clamp_(0, 6).view_as(o),
        torch_packed=lambda x, w, b, o: dnn_conv(x, w, b, post="hardtanh", scalars=(0.0, 6.0)),
        ort=ort_nhwc(
            "c = Conv(t, w, b); y = Clip(c, lo, hi)",
            lambda w, b: onnx_conv(w, b) | {"lo": np.float32(0), "hi": np.float32(6)},
        ),
    ),
    Case(
        "regnet_grouped_stride2",
        """
def f(x: f32[N, H, W, 160], w: f32[3, 3, 16, 160], b: f32[160]):
    return max(conv(x, w, b, stride=2, padding=1, groups=10), 0)
""",
        [f32(1, 28, 28, 160), f32(3, 3, 16, 160), f32(160)],
        TOL,
        WB,
        torch=lambda x, w, b, o: nhwc(F.conv2d, x, last(w), b, 2, 1, 1, 10).relu_(),
        torch_packed=lambda x, w, b, o: dnn_conv(x, w, b, (2, 2), (1, 1), groups=10, post="relu"),
        ort=ort_nhwc("c = Conv<pads=[1,1,1,1], strides=[2,2], group=10>(t, w, b); y = Relu(c)", onnx_conv),
    ),
    Case(
        "convnext_depthwise_7x7",
        """
def f(x: f32[N, H, W, 192], w: f32[7, 7, 1, 192], b: f32[192]):
    return conv(x, w, b, padding=3, groups=192)
""",
        [f32(1, 28, 28, 192), f32(7, 7, 1, 192), f32(192)],
        TOL,
        WB,
        torch=lambda x, w, b, o: nhwc(F.conv2d, x, last(w), b, 1, 3, 1, 192),
        torch_packed=lambda x, w, b, o: dnn_conv(x, w, b, padding=(3, 3), groups=192),
        ort=ort_nhwc("y = Conv<pads=[3,3,3,3], group=192>(t, w, b)", onnx_conv),
    ),
    Case(
        "deeplab_dilated_runtime_weights",
        """
def f(x: f32[N, H, W, C], w: f32[3, 3, C, K]):
    return conv(x, w, padding=2, dilation=2)
""",
        [f32(1, 33, 33, 96), f32(3, 3, 96, 96)],
        TOL,
        torch=lambda x, w, o: nhwc(F.conv2d, x, w.permute(3, 2, 0, 1), None, 1, 2, 2),
        ort=ort(
            "t = Transpose<perm=[0,3,1,2]>(x); k = Transpose<perm=[3,2,0,1]>(w);"
            "y = Conv<pads=[2,2,2,2], dilations=[2,2]>(t, k); o = Transpose<perm=[0,2,3,1]>(y)",
            "x w",
        ),
    ),
    Case(
        "whisper_conv1d_gelu",
        """
def f(mel: f32[N, 80, T], w: f32[3, 80, K], b: f32[K]):
    return activation(conv(mel, w, b, padding=1, axes=(2,)), "gelu")
""",
        [f32(1, 80, 1000), f32(3, 80, 384, lo=-0.1, hi=0.1), f32(384)],
        TOL,
        WB,
        torch=lambda x, w, b, o: F.gelu(F.conv1d(x, laid(w, 2, 1, 0), b, 1, 1), out=o),
        ort=ort("c = Conv<pads=[1,1]>(x, w, b); o = Gelu(c)", "x", lambda w, b: {"w": w.T, "b": b}),
    ),
    Case(
        "microphone_array_decimator",
        """
def f(x: f32[C, T], taps: f32[K]):
    return conv(x[:, :, None], taps[:, None, None], stride=4)[:, :, 0]
""",
        [f32(8, 48000), f32(96)],
        TOL,
        ("taps",),
        numpy=np_polyphase,
        torch=lambda x, h, o: F.conv1d(x[:, None], h[None, None], stride=4)[:, 0],
        ort=ort(
            "u = Unsqueeze(x, one); c = Conv<strides=[4]>(u, w); o = Squeeze(c, one)",
            "x",
            lambda h: {"w": h[None, None], "one": np.int64([1])},
        ),
    ),
    Case(
        "pix2pix_upsample_4x4",
        """
def f(x: f32[N, H, W, C], w: f32[4, 4, C, K], b: f32[K]):
    return max(conv_transpose(x, w, b, stride=2, padding=1), 0)
""",
        [f32(1, 32, 32, 128), f32(4, 4, 128, 64), f32(64)],
        TOL,
        WB,
        torch=lambda x, w, b, o: nhwc(F.conv_transpose2d, x, last(laid(w, 0, 1, 3, 2)), b, 2, 1).relu_(),
        torch_packed=lambda x, w, b, o: nhwc(
            torch.ops.mkldnn._convolution_transpose_pointwise,
            *(x, dnn_transposed(w), b, [1, 1], [0, 0], [2, 2], [1, 1], 1, "relu", [], ""),
        ),
        ort=ort_nhwc(
            "c = ConvTranspose<pads=[1,1,1,1], strides=[2,2]>(t, w, b); y = Relu(c)",
            lambda w, b: {"w": w.transpose(2, 3, 0, 1), "b": b},
        ),
    ),
    Case(
        "hifigan_upsample_1d",
        """
def f(x: f32[N, C, T], w: f32[16, C, K], b: f32[K]):
    return conv_transpose(activation(x, "leaky_relu", 0.1), w, b, stride=8, padding=4, axes=(2,))
""",
        [f32(1, 128, 200), f32(16, 128, 64), f32(64)],
        TOL,
        WB,
        torch=lambda x, w, b, o: F.conv_transpose1d(F.leaky_relu(x, 0.1), laid(w, 1, 2, 0), b, 8, 4),
        ort=ort(
            "r = LeakyRelu<alpha=0.1>(x); o = ConvTranspose<pads=[4,4], strides=[8]>(r, w, b)",
            "x",
            lambda w, b: {"w": w.transpose(1, 2, 0), "b": b},
        ),
    ),
    Case(
        "quantized_bert_projection",
        """
def f(x: qasymm8(0.02, 128)[T, D], w: qsymm8(0.01)[D, E]):
    return matmul(x, w, dtype=qasymm8(0.5, 120))
""",
        [u8(128, 768), s8(768, 768, lo=-64, hi=64)],
        1,
        ("w",),
        ort=ort(
            "o = QLinearMatMul(x, xs, xz, w, ws, wz, ys, yz)",
            "x",
            lambda w: {
                "xs": np.float32(0.02), "xz": np.uint8(128), "w": w, "ws": np.float32(0.01), "wz": np.int8(0),
                "ys": np.float32(0.5), "yz": np.uint8(120),
            },
        ),
        torch=lambda x, w, o: torch.ops.quantized.linear(codes(x), packed_linear(w), 0.5, 120).int_repr(),
    ),
    Case(
        "int8_embedding_search",
        """
def f(queries: s8[Q, D], index: s8[N, D]):
    return matmul(queries, index.T, dtype=s32)
""",
        [s8(8, 384, lo=-64, hi=64), s8(10000, 384, lo=-64, hi=64)],
        0,
        ("index",),
        torch=lambda q, index, o: torch._int_mm(q, index.T, out=o),
        ort=ort("o = MatMulInteger(q, w)", "q", lambda index: {"w": index.T}),
        ort_unsigned=ort(
            "wide = Cast<to=6>(q); up = Add(wide, half); u = Cast<to=2>(up); o = MatMulInteger(u, w, zero)",
            "q",
            lambda index: {"w": index.T, "half": np.int32(128), "zero": np.uint8(128)},
        ),
    ),
    Case(
        "quantized_resnet_3x3",
        """
def f(x: qasymm8(0.02, 128)[N, H, W, C], w: qsymm8(0.01)[3, 3, C, K], b: s32[K]):
    return conv(x, w, b, padding=1, dtype=qasymm8(0.25, 120))
""",
        [u8(1, 56, 56, 64), s8(3, 3, 64, 64, lo=-64, hi=64), s32(64, lo=-5000, hi=5000)],
        1,
        WB,
        ort=ort_nhwc("y = QLinearConv<pads=[1,1,1,1]>(t, xs, xz, w, ws, wz, ys, yz, b)", onnx_quantized),
        torch=partial(torch_quantized_conv, 1),
    ),
    Case(
        "quantized_mobilenet_project",
        """
def f(x: qasymm8(0.02, 128)[N, H, W, C], w: qsymm8(0.01)[1, 1, C, K], b: s32[K]):
    return conv(x, w, b, dtype=qasymm8(0.25, 120))
""",
        [u8(1, 19, 19, 576), s8(1, 1, 576, 96, lo=-64, hi=64), s32(96, lo=-5000, hi=5000)],
        1,
        WB,
        ort=ort_nhwc("y = QLinearConv(t, xs, xz, w, ws, wz, ys, yz, b)", onnx_quantized),
        torch=partial(torch_quantized_conv, 0),
    ),
]
