"""What the fuzzer draws NumPy programs from."""

from benchmarks.cliffs.steps import KEPT, MASK, ROW, SAME, TURNED, WEIGHTS, each, step

PRELUDE = "import numpy as np\nfrom scipy import ndimage, signal"

ELEMENTWISE = [
    *each("np.@@(y)", "exp tanh sin cos floor rint arctan expm1 isnan isfinite", "f"),
    *each("np.@@(np.abs(y))", "sqrt log1p cbrt", "f"),
    *each("np.@@(y)", "abs negative square sign"),
    *(step(f"y {x} a", a=b) for x in "+-*<" for b in (SAME, ROW, KEPT)),
    *each("np.@@(y, a)", "maximum minimum", a=SAME),
    *each("np.@@(y, a)", "hypot arctan2 logaddexp copysign", "f", a=SAME),
    *each("y @@ a", "& | ^ ==", "ib", a=SAME),
    *each("y @@ {k}", "// % >> * **", "i"),
    *each("y.astype(np.@@)", "float32 float64 int32 int64 float16", "fib"),
    *each("np.abs(y) ** @@", "1.7 0.5 -1", "f"),
    step("np.abs(y) ** a", "f", a=SAME),
    step("y / a", "f", a=SAME),
    step("y % 1.5", "f"),
    step("y ** {k}", "f"),
    step("~y", "ib"),
    step("y > 1"),
    step("y * 2 + 1"),
    step("np.clip(y, 0, 3)"),
    step("np.round(y, 2)", "f"),
    step("np.nan_to_num(y)", "f"),
    step("np.where(m, y, a)", "fib", m=MASK, a=SAME),
    step("np.where(y > 0, y, 0)"),
    step("1 / (1 + np.exp(-y))", "f"),
    step("y.copy()", "fib"),
]

REDUCTIONS = [
    *each("y.@@({axis})", "sum max min mean argmax argmin any all", "fib"),
    *each("y.@@()", "sum max mean argmax any all", "fib"),
    *each("y.@@({axis})", "std var prod", "f"),
    *each("np.@@(y, axis={axis})", "nansum nanmax nanmean linalg.norm ptp", "f"),
    step("np.count_nonzero(y)", "fib"),
    step("np.count_nonzero(y, axis={axis})", "fib"),
    step("y.sum((0, -1))", "fib", 3),
    step("(y * a).sum({axis})", a=SAME),
    step("y - y.mean({axis}, keepdims=True)", "f"),
    step("np.array_equal(y, a)", "fib", a=SAME),
]

MOVES = [
    step("y.T.copy()", "fib", 2),
    step("np.ascontiguousarray(y.swapaxes({axis}, -1))", "fib", 2),
    step("y.reshape(-1) * {k}"),
    step("np.flip(y, {axis}).copy()", "fib"),
    step("y[..., ::{k}].copy()", "fib"),
    step("np.roll(y, {k}, {axis})", "fib"),
    step("np.diff(y, axis={axis})"),
    step("np.concatenate([y, a], {axis})", "fib", a=SAME),
    step("np.stack([y, a], {axis} + 1)", "fib", a=SAME),
    step("np.pad(y, 1)", "fib"),
    step("np.repeat(y, {k}, {axis})", "fib"),
    step("np.tile(y, {k})", "fib"),
    step("np.triu(y)", "fib", 2),
    step("y.take(i, {axis})", "fib", i="indices(shape[axis], shape[axis])"),
    step("y[i]", "fib", i="indices(shape[0], shape[0] // k + 1)"),
    step("np.take_along_axis(y, i, -1)", i="indices(shape[-1], *shape)"),
    step("np.sort(y, {axis})"),
]

_EDGES = "np.linspace(-2, 100, {n} + 1)"
INDEXED = [
    *each("np.@@(y, {axis})", "cumsum maximum.accumulate", "fib"),
    step("y.cumsum()", "fib"),
    step("np.cumprod(1 + y / 1000, {axis})", "f"),
    step("np.logaddexp.accumulate(y, {axis})", "f"),
    step("y[m]", "fib", m=MASK),
    step("y[m].sum()", m=MASK),
    step("y[y > 1]"),
    step("y[m]", "fib", 2, m="mask(shape[0])"),
    step("np.flatnonzero(y)", "fib"),
    step("np.nonzero(y > 1)[-1]"),
    step("np.add.at(a, i, y); y = a", a="like(n, *shape[1:])", i="indices(n, shape[0])"),
    step("np.maximum.at(a, i, y); y = a", a="like(size)", i="indices(size, *shape)"),
    step("z = np.zeros_like(y); z[i] = y; y = z", "fib", i="indices(shape[0], shape[0])"),
    step("a[..., i] = y; y = a", "fib", a=SAME, i="distinct(shape[-1], shape[-1])"),
    step("np.bincount(i, y.ravel())", i="indices(n, size)"),
    step("np.add.reduceat(y, np.arange(0, len(y), {k}))"),
    step("np.histogram(y, {n})[0]"),
    step(f"np.histogram(y, {_EDGES})[0]"),
    step(f"np.digitize(y, {_EDGES})"),
    step("np.searchsorted(np.arange(y.size // {k}), np.abs(y.ravel()).cumsum() / 8)"),
    step(f"np.interp(y, {_EDGES}, a)", a="like(n + 1)"),
]

WRITES = [
    step("a += y; y = a", a=SAME),
    step("a[...] = y; y = a", "fib", a=SAME),
    step("a[m] = 0; y = a", a=SAME, m=MASK),
    step("a[m] = np.exp(y[m]); y = a", "f", a=SAME, m=MASK),
    step("a[m] += y[m]; y = a", a=SAME, m=MASK),
    step("a[:-1] = a[1:]; a[-1] = y[0]; y = a", "fib", a=SAME),
    step("a[1:] = a[:-1]; a[0] = y[0]; y = a", "fib", a=SAME),
    step("a[1:] += y[:-1]; y = a", a=SAME),
    step("a[..., ::{k}] = y[..., ::{k}]; y = a", "fib", a=SAME),
    step("a[: len(a) // 8 + 1] *= 2; y = a", a=SAME),
    step("a[i] = y[: len(i)]; y = a[i]", a=SAME, i="indices(shape[0], shape[0] // 8 + 1)"),
    step("z = np.zeros_like(y); z[: len(y) // 16] = y[: len(y) // 16]; y = z", "fib"),
    step("z = np.zeros((4 * len(y), *y.shape[1:]), y.dtype); z[: len(y)] = y; y = z", "fib"),
    step("z = np.empty((*y.shape, 2), y.dtype); z[..., 0] = y; z[..., 1] = a; y = z", a=SAME),
    step("z = np.concatenate([y, y]); z[::2] = y; z[1::2] = a; y = z", "fib", a=SAME),
    step("z = y.copy(); z[..., 0] = 0; y = z"),
]

_PRODUCT = {"kinds": "f", "flops": "2 * size * n"}
PRODUCTS = [
    step("y @ w", w=WEIGHTS, **_PRODUCT),
    step("y @ w.T", w=TURNED, **_PRODUCT),
    step("np.maximum(y @ w + b, 0)", w=WEIGHTS, b="like(n)", **_PRODUCT),
    step("y @ w", rank=3, w="weights(*shape[:-2], shape[-1], n)", **_PRODUCT),
    step("y.mT @ w", rank=2, w="weights(*shape[:-1], n)", **_PRODUCT),
    step("w @ y", rank=2, w="weights(n, shape[-2])", **_PRODUCT),
    step("np.einsum('a...k,nk->n...a', y, w, optimize=True)", rank=2, w=TURNED, **_PRODUCT),
    step("np.tensordot(y, w, ({axis}, 0))", w="weights(shape[axis], n)", **_PRODUCT),
    step("y @ v", "f", flops="2 * size", v=ROW),
    step("v @ y", "f", 2, "2 * size", v="like(shape[-2])"),
    step("np.einsum('...i,...i->...', y, a)", "f", flops="2 * size", a=SAME),
    step("np.convolve(y.ravel(), v, 'same')", flops="2 * size * n", v="dense(n)"),
    step("np.correlate(y.ravel(), v)", flops="2 * size * k", v="dense(k)"),
    step("signal.convolve2d(y, w, 'same')", "fi", 2, "2 * size * k * k", w="dense(k, k)"),
    step("ndimage.convolve(y, w)", "f", flops="200 * size", w="dense(*[3] * len(shape))"),
    step("ndimage.gaussian_filter1d(y, {k} / 2, {axis})", "f", flops="8 * size * k"),
    step("ndimage.uniform_filter(y, {k})", "f", flops="8 * size * k"),
    step("ndimage.sobel(y, {axis})", "f", flops="24 * size"),
]

BLOCKS = [
    step("e = np.exp(y - y.max({axis}, keepdims=True)); y = e / e.sum({axis}, keepdims=True)", "f"),
    step(
        "c = y - y.mean(-1, keepdims=True); "
        "y = c / np.sqrt((c * c).mean(-1, keepdims=True) + 1e-5) * a + b",
        "f",
        a=ROW,
        b=ROW,
    ),
    step("(y - y.mean(0)) / (y.std(0) + 1e-5)", "f", 2),
    step("y[2:] + y[:-2] - 2 * y[1:-1]"),
    step("y[2:, 1:-1] + y[:-2, 1:-1] + y[1:-1, 2:] + y[1:-1, :-2] - 4 * y[1:-1, 1:-1]", rank=2),
    step(
        "p = y[1:] - y[:-1]; q = p[:, 1:] * p[:, :-1]; y = q[:, :, 1:] + q[:, :, :-1]", "f", rank=3
    ),
    step("np.tanh(y @ w) @ v + y", "f", flops="4 * size * n", w=WEIGHTS, v=TURNED),
    step(
        "s = y @ p.mT / 8; e = np.exp(s - s.max(-1, keepdims=True)); "
        "y = e / e.sum(-1, keepdims=True) @ v",
        "f",
        2,
        "4 * size * n",
        p="like(*shape[:-2], n, shape[-1])",
        v="like(*shape[:-2], n, shape[-1])",
    ),
    step("((y[..., None, :] - w) ** 2).sum(-1)", "f", 2, "3 * size * k", w="like(k, shape[-1])"),
]

STEPS = ELEMENTWISE, REDUCTIONS, MOVES, INDEXED, WRITES, PRODUCTS, BLOCKS
