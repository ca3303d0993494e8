"""What the fuzzer draws PyTorch programs from."""

from benchmarks.cliffs.steps import KEPT, MASK, ROW, SAME, TURNED, WEIGHTS, each, step

PRELUDE = "import torch\nimport torch.nn.functional as F"

ELEMENTWISE = [
    *each("y.@@()", "exp tanh sin sigmoid erf floor relu isnan", "f"),
    *each("y.abs().@@()", "sqrt rsqrt log1p", "f"),
    *each("F.@@(y)", "gelu silu softplus elu leaky_relu hardswish", "f"),
    *(step(f"y {x} a", a=b) for x in "+-*<" for b in (SAME, ROW, KEPT)),
    *each("y @@ a", "& | ==", "ib", a=SAME),
    *each("y @@ {k}", "// % *", "i"),
    *each("y.@@()", "float double bfloat16 half int long", "fib"),
    step("y.abs() ** 1.7", "f"),
    step("y.abs() ** a", "f", a=SAME),
    step("y / a", "f", a=SAME),
    step("y.clamp(0, 3)"),
    step("torch.maximum(y, a)", a=SAME),
    step("torch.where(m, y, a)", "fib", m=MASK, a=SAME),
    step("y.masked_fill(m, 0)", m=MASK),
    step("y.lerp(a, 0.3)", "f", a=SAME),
    step("y.clone()", "fib"),
]

REDUCTIONS = [
    *each("y.@@({axis})", "sum amax any all", "fib"),
    *each("y.@@({axis})", "argmax argmin"),
    *each("y.@@()", "sum max any count_nonzero", "fib"),
    *each("y.@@({axis})", "mean std var logsumexp softmax log_softmax", "f"),
    step("y.max({axis}).values"),
    step("y.norm(dim={axis})", "f"),
    step("y.sum((0, -1))", "fib", 3),
    step("F.normalize(y, dim={axis})", "f"),
    *each("F.@@_pool2d(y, {k})", "max avg", "f", 3),
    *each("F.@@_pool2d(y, 3, 2, 1)", "max avg", "f", 3),
    step("F.mse_loss(y, a)", "f", a=SAME),
]

MOVES = [
    step("y.transpose({axis}, -1).contiguous()", "fib", 2),
    step("y.flip({axis})", "fib"),
    step("y.roll({k}, {axis})", "fib"),
    step("y[..., ::{k}].contiguous()", "fib"),
    step("torch.cat([y, a], {axis})", "fib", a=SAME),
    step("torch.stack([y, a], {axis} + 1)", "fib", a=SAME),
    step("F.pad(y, (1, {k}))"),
    step("y.repeat_interleave({k}, {axis})", "fib"),
    step("y.tril()", "fib", 2),
    step("y.index_select({axis}, i)", "fib", i="indices(shape[axis], shape[axis])"),
    step("y[i]", "fib", i="indices(shape[0], shape[0] // k + 1)"),
    step("y.gather(-1, i)", i="indices(shape[-1], *shape)"),
]

INDEXED = [
    step("y.cumsum({axis})", "fib"),
    step("y.cummax({axis}).values"),
    step("y.logcumsumexp({axis})", "f"),
    step("y.topk(min({k}, y.shape[{axis}]), {axis}).values", "f"),
    step("torch.bucketize(y, torch.linspace(-2, 2, {n}, dtype=y.dtype))", "f"),
    step("a.index_add(0, i, y)", a="like(n, *shape[1:])", i="indices(n, shape[0])"),
    step("a.index_add({axis}, i, y)", a=SAME, i="indices(shape[axis], shape[axis])"),
    step("a.scatter_add({axis}, i, y)", a=SAME, i="indices(shape[axis], *shape)"),
    step(
        "a.scatter_reduce(0, i[:, None].expand(-1, y[0].numel()), y.flatten(1), 'amax')",
        rank=2,
        a="like(n, size // shape[0])",
        i="indices(n, shape[0])",
    ),
]

_FEW = "distinct(shape[0], shape[0] // 8 + 1)"
WRITES = [
    step("a += y; y = a", a=SAME),
    step("a.copy_(y); y = a", "fib", a=SAME),
    step("a.masked_fill_(m, 0); y = a", a=SAME, m=MASK),
    step("a[1:] += y[:-1]; y = a", a=SAME),
    step("a[..., ::{k}] = y[..., ::{k}]; y = a", "fib", a=SAME),
    step("a[: len(a) // 8 + 1] *= 2; y = a", a=SAME),
    step("a[i] = y[: len(i)]; y = a[i]", a=SAME, i=_FEW),
    step("a[None][0].index_copy_(0, i, y[: len(i)]); y = a", a=SAME, i=_FEW),
    step("a.view(-1)[i] = 1; y = a", a="dense(*shape)", i="distinct(size, size // 16 + 1)"),
    step("y.index_add(0, i, y[: len(i)])", i=_FEW),
    step("z = torch.zeros_like(y); z[: len(y) // 16] = y[: len(y) // 16]; y = z", "fib"),
    step("z = y.clone(); z[..., 0] = 0; y = z"),
]

_PRODUCT = {"kinds": "f", "flops": "2 * size * n"}
_CONVOLUTION = {"kinds": "f", "rank": 3, "flops": "2 * size * n * k * k"}
_FILTERS = "weights(n, shape[-3], k, k)"
PRODUCTS = [
    step("y @ w", w=WEIGHTS, **_PRODUCT),
    step("F.linear(y, w, b)", w=TURNED, b="like(n)", **_PRODUCT),
    step("F.gelu(F.linear(y, w, b))", w=TURNED, b="like(n)", **_PRODUCT),
    step("y @ w", rank=3, w="weights(*shape[:-2], shape[-1], n)", **_PRODUCT),
    step("y.mT @ w", rank=2, w="weights(*shape[:-1], n)", **_PRODUCT),
    step("torch.einsum('a...k,nk->n...a', y, w)", rank=2, w=TURNED, **_PRODUCT),
    step("y @ v", "f", flops="2 * size", v=ROW),
    step("F.conv1d(y, w, padding=1)", "f", 2, "2 * size * n * k", w="weights(n, shape[-2], k)"),
    *each("F.conv2d(y, w, @@).relu()", "padding=1 stride=2", w=_FILTERS, **_CONVOLUTION),
    step("F.conv2d(y, w)", "f", 3, "2 * size * n", w="weights(n, shape[-3], 1, 1)"),
    step("F.conv_transpose2d(y, w, stride=2)", w="weights(shape[-3], n, k, k)", **_CONVOLUTION),
    step(
        "F.conv2d(y, w, padding=1, groups=len(w))",
        "f",
        3,
        "2 * size * k * k",
        w="weights(shape[-3], 1, k, k)",
    ),
]

_KEYS = "like(*shape[:-2], n, shape[-1])"
_ATTENTION = {"kinds": "f", "rank": 3, "flops": "4 * size * n", "p": _KEYS, "v": _KEYS}
BLOCKS = [
    step("F.layer_norm(y, y.shape[-1:], a, b)", "f", a=ROW, b=ROW),
    step("F.rms_norm(y, y.shape[-1:], a)", "f", a=ROW),
    step("F.group_norm(y, 1)", "f", 3),
    step("F.batch_norm(y, None, None, training=True)", "f", 2),
    step("F.cross_entropy(y.flatten(0, -2), i)", "f", 2, i="indices(shape[-1], size // shape[-1])"),
    step("F.scaled_dot_product_attention(y, p, v)", **_ATTENTION),
    step("F.scaled_dot_product_attention(y, p, v, is_causal=True)", **_ATTENTION),
    step("(y @ p.mT / 8).softmax(-1) @ v", **_ATTENTION),
    step(
        "F.layer_norm(y + F.linear(F.gelu(F.linear(y, w, b)), v), y.shape[-1:])",
        "f",
        flops="4 * size * n",
        w=TURNED,
        b="like(n)",
        v=WEIGHTS,
    ),
    step(
        "F.linear(F.silu(F.linear(y, w)) * F.linear(y, u), v) + y",
        "f",
        flops="6 * size * n",
        w=TURNED,
        u=TURNED,
        v=WEIGHTS,
    ),
    step(
        "q, p, v = F.linear(y, w).unflatten(-1, (3, {k}, -1)).movedim(-3, 0).transpose(-2, -3); "
        "y = ((q @ p.mT).softmax(-1) @ v).transpose(-2, -3).flatten(-2)",
        "f",
        3,
        "96 * size * k + 64 * k * size // shape[-1] * shape[-2]",
        w="weights(48 * k, shape[-1])",
    ),
]

STEPS = ELEMENTWISE, REDUCTIONS, MOVES, INDEXED, WRITES, PRODUCTS, BLOCKS
