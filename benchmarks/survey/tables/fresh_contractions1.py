"""Thirty matrix products and convolutions from real models and signal processing, written from the manual alone."""

from kit import *

GOAL = 1.0
TOL = 2e-5  # Of the largest value: sums of up to 20,000 f32 terms, in any order.


def weights(*shape, fan_in):
    return f32(*shape, lo=-((3 / fan_in) ** 0.5), hi=(3 / fan_in) ** 0.5)


def s7(*shape):
    return s8(*shape, lo=-64, hi=64)


def ort(body, names, fixed=0, prepare=lambda *w: w, **constants):
    """An ONNX Runtime peer from ONNX text that defines y. The last `fixed` names are initializers."""
    names = names.split()
    live = len(names) - fixed
    state = {}

    def session(arguments, o):
        import onnx
        import onnxruntime

        def info(name, a):
            return onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)

        held = dict(zip(names[live:], prepare(*arguments[live:]), strict=True)) | constants
        graph = onnx.helper.make_graph(
            [onnx.parser.parse_node(line.strip()) for line in body.split(";")],
            "f",
            [info(n, a) for n, a in zip(names[:live], arguments)],
            [info("y", o)],
            [onnx.numpy_helper.from_array(np.array(a, order="C"), n) for n, a in held.items()],
        )
        opsets = [onnx.helper.make_opsetid("", 20), onnx.helper.make_opsetid("com.microsoft", 1)]
        model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=9)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])

    def peer(*arguments):
        o, ids = arguments[-1], tuple(map(id, arguments))
        if state.get("ids") != ids:
            key = (ids[live:-1], [a.shape for a in arguments])
            if state.get("key") != key:
                state.update(key=key, session=session(arguments[:-1], o))
            binding = state["session"].io_binding()
            for name, a in zip(names[:live], arguments):
                assert a.flags.c_contiguous
                binding.bind_cpu_input(name, a)
            assert o.flags.c_contiguous
            binding.bind_output("y", "cpu", 0, o.dtype.type, o.shape, o.ctypes.data)
            state.update(ids=ids, binding=binding, alive=arguments)
        state["session"].run_with_iobinding(state["binding"])
        return o

    return peer


@cache
def transposed(w):
    return w.T.contiguous()


@cache
def mkl_packed(w, rows):
    return torch.ops.mkl._mkl_reorder_linear_weight(w, rows)


def packed_linear(x, w, b=None):
    """F.linear with [N, K] weights packed once, as a frozen model has them."""
    if not torch.backends.mkl.is_available():
        return F.linear(x, w, b)
    return torch.ops.mkl._mkl_linear(x, mkl_packed(w, len(x)), w, b, len(x))


def to_oihw(w):
    """tdsl's [..., C, K] weights as ONNX's [K, C, ...]."""
    return np.moveaxis(w, (-1, -2), (0, 1))


def to_iohw(w):
    return np.moveaxis(w, (-2, -1), (0, 1))


@cache
def torch_weights(w, spread, channels_last):
    if w.ndim == 3:
        w = w[None]
    w = w.permute(2, 3, 0, 1) if spread else w.permute(3, 2, 0, 1)
    return w.contiguous(memory_format=torch.channels_last if channels_last else torch.contiguous_format)


ACTIVATIONS = {  # In place in PyTorch, as oneDNN's post-op, and in ONNX.
    None: (lambda y: y, ("none", [], ""), "Identity(c)"),
    "relu": (torch.relu_, ("relu", [], ""), "Relu(c)"),
    "relu6": (lambda y: y.clamp_(0, 6), ("hardtanh", [0.0, 6.0], ""), "Clip(c, zero, six)"),
    "gelu": (torch.ops.aten.gelu_, ("gelu", [], "none"), "Gelu(c)"),
    "leaky": (lambda y: F.leaky_relu_(y, 0.1), ("leaky_relu", [0.1], ""), "LeakyRelu<alpha=0.1>(c)"),
}


def conv_peers(layout, stride=1, padding=0, dilation=1, groups=1, act=None, residual=False, spread=False, dw=False):
    """Peers for f(x, [skip,] w, b) with fixed w and b. Each reads and gives the case's own layout.

    `spread` is a transposed convolution, and `dw` says that the weights are depthwise_conv's [KH, KW, C].
    """
    rank, last = len(layout) - 2, layout[-1] == "C"
    s, p, d = ([v, v] if rank == 2 else [unit, v] for v, unit in ((stride, 1), (padding, 0), (dilation, 1)))
    in_place, post, node = ACTIVATIONS[act]

    def enter(x):
        x = x if rank == 2 else x.unsqueeze(1 if last else 2)
        return x.permute(0, 3, 1, 2) if last else x

    def leave(y):
        y = y.permute(0, 2, 3, 1) if last else y
        return y if rank == 2 else y.squeeze(1 if last else 2)

    def finish(y, o):
        return y if y.is_contiguous() else o.copy_(y)

    @cache
    def plain(w):
        return torch_weights(w[:, :, None] if dw else w, spread, last)

    @cache
    def packed(w, shape):
        if spread:
            return torch.ops.mkldnn._reorder_convolution_transpose_weight(plain(w), p, [0, 0], s, d, groups, shape)
        return torch.ops.mkldnn._reorder_convolution_weight(plain(w), p, s, d, groups, shape)

    def eager(x, *rest):
        w, b, o = rest[-3:]
        if spread:
            y = F.conv_transpose2d(enter(x), plain(w), b, s, p, 0, groups, d)
        else:
            y = F.conv2d(enter(x), plain(w), b, s, p, d, groups)
        return finish(leave(in_place(y.add_(enter(rest[0])) if residual else y)), o)

    def fused(x, *rest):
        """What torch.compile calls in a frozen model: packed weights, channels last, and a fused ending."""
        w, b, o = rest[-3:]
        x, ops = enter(x), torch.ops.mkldnn
        w = packed(w, x.shape)
        if spread:
            y = ops._convolution_transpose_pointwise(x, w, b, p, [0, 0], s, d, groups, *post)
        elif residual:
            ending = post if act else (None, [], None)
            y = ops._convolution_pointwise.binary(x, enter(rest[0]), w, b, p, s, d, groups, "add", 1.0, *ending)
        else:
            y = ops._convolution_pointwise.default(x, w, b, p, s, d, groups, *post)
        return finish(leave(y), o)

    there, back = ([0, 3, 1, 2], [0, 2, 3, 1]) if rank == 2 else ([0, 2, 1], [0, 2, 1])
    first, final = (f"Transpose<perm={there}>", f"Transpose<perm={back}>") if last else ("Identity", "Identity")
    attributes = f"strides={[stride] * rank}, pads={[padding] * 2 * rank}, dilations={[dilation] * rank}, group={groups}"
    operator = f"{'ConvTranspose' if spread else 'Conv'}<{attributes}>(t, w, b)"
    middle = f"r = {first}(skip); e = {operator}; c = Add(e, r)" if residual else f"c = {operator}"
    session = ort(
        f"t = {first}(x); {middle}; a = {node}; y = {final}(a)",
        "x skip w b" if residual else "x w b",
        2,
        lambda w, b: ((to_iohw if spread else to_oihw)(w[:, :, None] if dw else w), b),
        **({"zero": np.float32(0), "six": np.float32(6)} if act == "relu6" else {}),
    )
    return {"tol": TOL, "fixed": ("w", "b"), "torch": eager, "torch_packed": fused, "onnxruntime": session}


def numpy_projection(x, skip, w, b, o):
    np.matmul(x, w.T, out=o)
    o += b
    o += skip
    return o


def numpy_gates(x, h, wx, wh, b, o):
    np.matmul(x, wx.T, out=o)
    o += h @ wh.T
    o += b
    return o


def numpy_log_mel(power, bank, o):
    np.matmul(power, bank, out=o)
    o += np.float32(1e-6)
    return np.log(o, out=o)


def numpy_attention(q, k, v, o):
    scores = (q * np.float32(q.shape[-1] ** -0.5)) @ k.swapaxes(-1, -2)
    scores -= scores.max(-1, keepdims=True)
    np.exp(scores, out=scores)
    np.matmul(scores, v, out=o)
    o /= scores.sum(-1, keepdims=True)
    return o


def attention_peers(depth):
    return {
        "numpy": numpy_attention,
        "torch": lambda q, k, v, o: F.scaled_dot_product_attention(q[None], k[None], v[None])[0],
        "torch_bmm": lambda q, k, v, o: torch.bmm(torch.bmm(q * depth**-0.5, k.mT).softmax(-1), v, out=o),
        "onnxruntime": ort(
            f"s = com.microsoft.FusedMatMul<transB=1, alpha={depth**-0.5}>(q, k); p = Softmax(s); y = MatMul(p, v)",
            "q k v",
        ),
    }


@cache
def torch_quantized_dense(x, w, scales):
    codes = torch._make_per_tensor_quantized_tensor(x, 1.0, 128)
    zeros = torch.zeros(len(scales), dtype=torch.int64)
    packed = torch.ops.quantized.linear_prepack(
        torch._make_per_channel_quantized_tensor(w.T.contiguous(), scales.double(), zeros, 0), None
    )
    return lambda: torch.ops.quantized.linear(codes, packed, 0.1, 128).int_repr()


@cache
def torch_quantized_conv(x, w, b):
    codes = torch._make_per_tensor_quantized_tensor(x, 0.02, 120)
    kernel = torch._make_per_tensor_quantized_tensor(w.permute(3, 2, 0, 1).contiguous(), 0.002, 0)
    packed = torch.ops.quantized.conv2d_prepack(kernel, b.float() * (0.02 * 0.002), [1, 1], [1, 1], [1, 1], 1)
    return lambda: nhwc(lambda v: torch.ops.quantized.conv2d(v, packed, 0.08, 128).int_repr(), codes)


CASES = [
    # Matrix products with constant weights
    Case(
        "bert_ffn_up_gelu",
        """def f(x: f32[T, D], w: f32[N, D], b: f32[N]):
    return activation(x @ w.T + b, "gelu")""",
        [f32(128, 768), weights(3072, 768, fan_in=768), f32(3072)],
        tol=TOL,
        fixed=("w", "b"),
        torch=lambda x, w, b, o: torch.ops.aten.gelu_(torch.addmm(b, x, w.T, out=o)),
        torch_packed=lambda x, w, b, o: torch.ops.aten.gelu_(packed_linear(x, w, b)),
        onnxruntime=ort("g = Gemm<transB=1>(x, w, b); y = Gelu(g)", "x w b", 2),
    ),
    Case(
        "minilm_ffn_down_residual",
        """def f(x: f32[T, D], skip: f32[T, N], w: f32[N, D], b: f32[N]):
    return skip + (x @ w.T + b)""",
        [f32(43, 1536), f32(43, 384), weights(384, 1536, fan_in=1536), f32(384)],
        tol=TOL,
        fixed=("w", "b"),
        numpy=numpy_projection,
        torch=lambda x, skip, w, b, o: torch.addmm(b, x, transposed(w), out=o).add_(skip),
        torch_packed=lambda x, skip, w, b, o: packed_linear(x, w, b).add_(skip),
        onnxruntime=ort("g = Gemm<transB=1>(x, w, b); y = Add(g, skip)", "x skip w b", 2),
    ),
    Case(
        "gpt2_qkv_one_token",
        """def f(x: f32[1, D], w: f32[D, N], b: f32[N]):
    return x @ w + b""",
        [f32(1, 768), weights(768, 2304, fan_in=768), f32(2304)],
        tol=TOL,
        fixed=("w", "b"),
        numpy=lambda x, w, b, o: np.add(np.matmul(x, w, out=o), b, out=o),
        torch=lambda x, w, b, o: torch.addmm(b, x, transposed(w).T, out=o),
        torch_packed=lambda x, w, b, o: packed_linear(x, transposed(w), b),
        onnxruntime=ort("y = Gemm(x, w, b)", "x w b", 2),
    ),
    Case(
        "lstm_gates_five_beams",
        """def f(x: f32[B, D], h: f32[B, U], wx: f32[G, D], wh: f32[G, U], b: f32[G]):
    return x @ wx.T + h @ wh.T + b""",
        [f32(5, 128), f32(5, 320), weights(1280, 128, fan_in=128), weights(1280, 320, fan_in=320), f32(1280)],
        tol=TOL,
        fixed=("wx", "wh", "b"),
        numpy=numpy_gates,
        torch=lambda x, h, wx, wh, b, o: torch.addmm(b, x, transposed(wx), out=o).addmm_(h, transposed(wh)),
        torch_packed=lambda x, h, wx, wh, b, o: packed_linear(x, wx, b).add_(packed_linear(h, wh)),
        onnxruntime=ort("g = Gemm<transB=1>(x, wx, b); y = Gemm<transB=1>(h, wh, g)", "x h wx wh b", 3),
    ),
    Case(
        "pca_tall_thin",
        """def f(x: f32[N, D], basis: f32[D, K]):
    return matmul(x, basis)""",
        [f32(30000, 50), f32(50, 6)],
        tol=TOL,
        fixed=("basis",),
        numpy=lambda x, basis, o: np.matmul(x, basis, out=o),
        torch=lambda x, basis, o: torch.mm(x, basis, out=o),
        onnxruntime=ort("y = MatMul(x, basis)", "x basis", 1),
    ),
    Case(
        "log_mel_filterbank",
        """def f(power: f32[T, B], bank: f32[B, M]):
    return log(power @ bank + 1e-6)""",
        [f32(998, 257, lo=0), f32(257, 80, lo=0, hi=0.05)],
        tol=TOL,
        fixed=("bank",),
        numpy=numpy_log_mel,
        torch=lambda power, bank, o: torch.mm(power, bank, out=o).add_(1e-6).log_(),
        onnxruntime=ort("m = Gemm(power, bank, eps); y = Log(m)", "power bank", 1, eps=np.float32([1e-6])),
    ),
    # Matrix products of run-time operands
    Case(
        "microphone_cross_covariance",
        """def f(a: f32[M, T], b: f32[N, T]):
    return a @ b.T / T""",
        [f32(8, 16000), f32(6, 16000)],
        tol=TOL,
        numpy=lambda a, b, o: np.divide(np.matmul(a, b.T, out=o), a.shape[1], out=o),
        torch=lambda a, b, o: o.addmm_(a, b.T, beta=0, alpha=1 / a.shape[1]),
        onnxruntime=ort("y = Gemm<transB=1, alpha=0.0000625>(a, b)", "a b"),
    ),
    Case(
        "retrieval_scores",
        """def f(queries: f32[Q, D], passages: f32[N, D]):
    return einsum("qd,nd->qn", queries, passages)""",
        [f32(16, 384), f32(5000, 384)],
        tol=TOL,
        numpy=lambda q, p, o: np.matmul(q, p.T, out=o),
        torch=lambda q, p, o: torch.mm(q, p.T, out=o),
        onnxruntime=ort("y = Gemm<transB=1>(q, p)", "q p"),
    ),
    Case(
        "mlp_weight_gradient",
        """def f(x: f32[B, D], dy: f32[B, N]):
    return x.T @ dy""",
        [f32(256, 784), f32(256, 500)],
        tol=TOL,
        numpy=lambda x, dy, o: np.matmul(x.T, dy, out=o),
        torch=lambda x, dy, o: torch.mm(x.T, dy, out=o),
        onnxruntime=ort("y = Gemm<transA=1>(x, dy)", "x dy"),
    ),
    Case(
        "kalman_covariance_batch",
        """def f(a: f32[B, S, S], p: f32[B, S, S], q: f32[S, S]):
    return a @ p @ a.mT + q""",
        [f32(2000, 6, 6), f32(2000, 6, 6), f32(6, 6)],
        tol=TOL,
        numpy=lambda a, p, q, o: np.add(np.matmul(a @ p, a.swapaxes(1, 2), out=o), q, out=o),
        torch=lambda a, p, q, o: torch.baddbmm(q, torch.bmm(a, p), a.mT, out=o),
        onnxruntime=ort("t = MatMul(a, p); u = com.microsoft.FusedMatMul<transB=1>(t, a); y = Add(u, q)", "a p q"),
    ),
    Case(
        "dlrm_feature_interaction",
        """def f(x: f32[B, N, D]):
    return einsum("bid,bjd->bij", x, x)""",
        [f32(128, 27, 64)],
        tol=TOL,
        numpy=lambda x, o: np.matmul(x, x.swapaxes(1, 2), out=o),
        torch=lambda x, o: torch.bmm(x, x.mT, out=o),
        onnxruntime=ort("y = com.microsoft.FusedMatMul<transB=1>(x, x)", "x"),
    ),
    Case(
        "rerank_candidates_dot",
        """def f(items: f32[B, N, D], users: f32[B, D]):
    return reduce_dot(items, users[:, None, :], axis=-1)""",
        [f32(32, 200, 96), f32(32, 96)],
        tol=TOL,
        numpy=lambda items, users, o: np.matmul(items, users[:, :, None], out=o[:, :, None])[:, :, 0],
        torch=lambda items, users, o: torch.bmm(users[:, None], items.mT, out=o[:, None])[:, 0],
        onnxruntime=ort(
            "u = Unsqueeze(users, one); s = com.microsoft.FusedMatMul<transB=1>(u, items); y = Squeeze(s, one)",
            "items users",
            one=np.int64([1]),
        ),
    ),
    # Attention
    Case(
        "vit_small_attention",
        """def f(q: f32[H, T, 64], k: f32[H, T, 64], v: f32[H, T, 64]):
    return softmax(q @ k.mT / 8) @ v""",
        [f32(6, 197, 64, lo=-2, hi=2), f32(6, 197, 64, lo=-2, hi=2), f32(6, 197, 64)],
        tol=5e-5,
        **attention_peers(64),
    ),
    Case(
        "grouped_query_decode_attention",
        """def f(q: f32[H, G, D], k: f32[H, T, D], v: f32[H, T, D]):
    scores = einsum("hgd,htd->hgt", q, k) * rsqrt(cast(D, f32))
    return einsum("hgt,htd->hgd", softmax(scores), v)""",
        [f32(8, 4, 64, lo=-2, hi=2), f32(8, 900, 64, lo=-2, hi=2), f32(8, 900, 64)],
        tol=5e-5,
        **attention_peers(64),
    ),
    # Eight bits
    Case(
        "int8_projection_raw_sums",
        """def f(x: u8[M, K], w: s8[K, N]):
    return matmul(x, w, dtype=s32)""",
        [u8(96, 512, hi=128), s7(512, 2048)],
        fixed=("w",),
        onnxruntime=ort("y = MatMulInteger(x, w)", "x w", 1),
        torch=lambda x, w, o: torch._int_mm(x.view(torch.int8), w, out=o),  # After a ReLU, x has 7 bits too.
    ),
    Case(
        "quantized_dense_per_channel",
        """def f(x: u8[M, K], w: s8[K, N], scales: f32[N]):
    steps = matmul(cast(x, s32) - 128, w, dtype=s32)
    return quantize(cast(steps, f32) * scales, qasymm8(0.1, 128))""",
        [u8(8, 1280), s7(1280, 1000), f32(1000, lo=2e-5, hi=5e-5)],
        tol=1,
        fixed=("w", "scales"),
        onnxruntime=ort(
            "y = QLinearMatMul(x, xs, mid, w, scales, wz, ys, mid)",
            "x w scales",
            2,
            xs=np.float32(1),
            mid=np.uint8(128),
            wz=np.zeros(1000, np.int8),
            ys=np.float32(0.1),
        ),
        torch=lambda x, w, scales, o: torch_quantized_dense(x, w, scales)(),
    ),
    Case(
        "quantized_conv3x3",
        """def f(x: qasymm8(0.02, 120)[N, H, W, C], w: qsymm8(0.002)[3, 3, C, K], b: s32[K]):
    return conv(x, w, b, padding=1, dtype=qasymm8(0.08, 128))""",
        [u8(1, 40, 40, 64), s7(3, 3, 64, 64), s32(64, lo=-20000, hi=20000)],
        tol=1,
        fixed=("w", "b"),
        onnxruntime=ort(
            "t = Transpose<perm=[0, 3, 1, 2]>(x); c = QLinearConv<pads=[1, 1, 1, 1]>(t, xs, xz, w, ws, wz, ys, yz, b);"
            "y = Transpose<perm=[0, 2, 3, 1]>(c)",
            "x w b",
            2,
            lambda w, b: (to_oihw(w), b),
            xs=np.float32(0.02),
            xz=np.uint8(120),
            ws=np.float32(0.002),
            wz=np.int8(0),
            ys=np.float32(0.08),
            yz=np.uint8(128),
        ),
        torch=lambda x, w, b, o: torch_quantized_conv(x, w, b)(),
    ),
    # Convolutions of images
    Case(
        "resnet_stem_planar",
        """def f(x: f32[N, 3, H, W], w: f32[7, 7, 3, K], b: f32[K]):
    return activation(conv(x, w, b, stride=2, padding=3, axes=(2, 3)), "relu")""",
        [f32(1, 3, 224, 224), weights(7, 7, 3, 64, fan_in=147), f32(64)],
        **conv_peers("NCHW", stride=2, padding=3, act="relu"),
    ),
    Case(
        "resnet_block_residual",
        """def f(x: f32[N, H, W, C], skip: f32[N, H, W, K], w: f32[3, 3, C, K], b: f32[K]):
    return max(conv(x, w, b, padding=1) + skip, 0)""",
        [f32(1, 28, 28, 128), f32(1, 28, 28, 128), weights(3, 3, 128, 128, fan_in=1152), f32(128)],
        **conv_peers("NHWC", padding=1, act="relu", residual=True),
    ),
    Case(
        "resnet_last_stage_small_plane",
        """def f(x: f32[N, H, W, C], w: f32[3, 3, C, K], b: f32[K]):
    return activation(conv(x, w, b, padding=1), "relu")""",
        [f32(1, 7, 7, 512), weights(3, 3, 512, 512, fan_in=4608), f32(512)],
        **conv_peers("NHWC", padding=1, act="relu"),
    ),
    Case(
        "mobilenet_expand_pointwise",
        """def f(x: f32[N, H, W, C], w: f32[1, 1, C, K], b: f32[K]):
    return clamp(conv(x, w, b), 0, 6)""",
        [f32(1, 56, 56, 24, lo=-4, hi=4), weights(1, 1, 24, 144, fan_in=24), f32(144)],
        **conv_peers("NHWC", act="relu6"),
    ),
    Case(
        "mobilenet_depthwise_stride2",
        """def f(x: f32[N, H, W, 144], w: f32[3, 3, 1, 144], b: f32[144]):
    return clamp(conv(x, w, b, stride=2, padding=1, groups=144), 0, 6)""",
        [f32(1, 56, 56, 144, lo=0, hi=6), weights(3, 3, 1, 144, fan_in=9), f32(144)],
        **conv_peers("NHWC", stride=2, padding=1, groups=144, act="relu6"),
    ),
    Case(
        "convnext_depthwise_7x7",
        """def f(x: f32[N, H, W, C], w: f32[7, 7, C], b: f32[C]):
    return depthwise_conv(x, w, b, padding=3)""",
        [f32(1, 14, 14, 384), weights(7, 7, 384, fan_in=49), f32(384)],
        **conv_peers("NHWC", padding=3, groups=384, dw=True),
    ),
    Case(
        "resnext_grouped",
        """def f(x: f32[N, H, W, 256], w: f32[3, 3, 8, 256], b: f32[256]):
    return activation(conv(x, w, b, padding=1, groups=32), "relu")""",
        [f32(1, 28, 28, 256), weights(3, 3, 8, 256, fan_in=72), f32(256)],
        **conv_peers("NHWC", padding=1, groups=32, act="relu"),
    ),
    Case(
        "pwcnet_context_dilated_planar",
        """def f(x: f32[N, C, H, W], w: f32[3, 3, C, K], b: f32[K]):
    return activation(conv(x, w, b, padding=8, dilation=8, axes=(2, 3)), "leaky_relu", 0.1)""",
        [f32(1, 128, 40, 56), weights(3, 3, 128, 96, fan_in=1152), f32(96)],
        **conv_peers("NCHW", padding=8, dilation=8, act="leaky"),
    ),
    Case(
        "dcgan_upsample",
        """def f(x: f32[N, H, W, C], w: f32[4, 4, C, K], b: f32[K]):
    return activation(conv_transpose(x, w, b, stride=2, padding=1), "relu")""",
        [f32(2, 16, 16, 128), weights(4, 4, 128, 64, fan_in=512), f32(64)],
        **conv_peers("NHWC", stride=2, padding=1, act="relu", spread=True),
    ),
    # Convolutions of signals
    Case(
        "whisper_front_conv1d",
        """def f(x: f32[N, C, T], w: f32[3, C, K], b: f32[K]):
    return activation(conv(x, w, b, padding=1, axes=(2,)), "gelu")""",
        [f32(1, 80, 3000), weights(3, 80, 384, fan_in=240), f32(384)],
        **conv_peers("NCT", padding=1, act="gelu"),
    ),
    Case(
        "vocoder_dilated_conv1d_residual",
        """def f(x: f32[N, T, C], skip: f32[N, T, K], w: f32[7, C, K], b: f32[K]):
    return skip + conv(x, w, b, padding=9, dilation=3)""",
        [f32(1, 8192, 32), f32(1, 8192, 32), weights(7, 32, 32, fan_in=224), f32(32)],
        **conv_peers("NTC", padding=9, dilation=3, residual=True),
    ),
    Case(
        "hifigan_upsample_1d",
        """def f(x: f32[N, C, T], w: f32[16, C, K], b: f32[K]):
    return conv_transpose(x, w, b, stride=8, padding=4, axes=(2,))""",
        [f32(1, 256, 256), weights(16, 256, 128, fan_in=512), f32(128)],
        **conv_peers("NCT", stride=8, padding=4, spread=True),
    ),
    Case(
        "fir_decimate_48k_to_16k",
        """def f(x: f32[T], taps: f32[L]):
    return conv(x[None, :, None], taps[:, None, None], stride=3)[0, :, 0]""",
        [f32(96000), weights(63, fan_in=63)],
        tol=TOL,
        numpy=lambda x, taps, o: np.einsum(
            "nl,l->n", np.lib.stride_tricks.sliding_window_view(x, len(taps))[::3], taps, out=o
        ),
        numpy_polyphase=lambda x, taps, o: np.add(
            np.correlate(x[0::3], taps[0::3]) + np.correlate(x[1::3], taps[1::3]),
            np.correlate(x[2::3], taps[2::3]),
            out=o,
        ),
        torch=lambda x, taps, o: F.conv1d(x[None, None], taps[None, None], stride=3)[0, 0],
        onnxruntime=ort(
            "s = Unsqueeze(x, two); w = Unsqueeze(taps, two); c = Conv<strides=[3]>(s, w); y = Squeeze(c, two)",
            "x taps",
            two=np.int64([0, 1]),
        ),
    ),
]
