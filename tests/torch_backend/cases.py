"""Cases for what PyTorch's samples leave out: special values, mixed types, and rare overloads."""

import itertools
import math

import torch
from torch.nn import functional

from tests.torch_backend.harness import Case

aten = torch.ops.aten
INF, NAN = math.inf, math.nan
# The kinks of the activations, and the ends of the exponential's range.
SPECIAL = [
    NAN,
    *(sign * x for x in (0.0, 1e-6, 0.5, 1, 2.5, 3, 6, 20, 100, INF) for sign in (1, -1)),
]


def normal(*shape, dtype=torch.float32):
    x = torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))
    return x.to(dtype).requires_grad_()


def grid(values, dtype):
    return torch.cartesian_prod(*[torch.tensor(values).to(dtype)] * 2).T.contiguous().unbind()


def case(function, *args, has_values=True, **kwargs):
    return Case(getattr(function, "__name__", ""), function, args, kwargs, has_values)


def special_values(dtype):
    # Whole vectors, because the scalar code that eager has for a tail differs at NaNs.
    x = torch.tensor((SPECIAL * 4)[:64], dtype=dtype)
    unary = """abs acos asinh atanh ceil erf exp expm1 frac log log1p logit nan_to_num reciprocal
    lgamma relu round rsqrt sigmoid sign sinc sqrt tanh isnan isinf isposinf signbit logical_not"""
    activations = """celu elu hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish
    silu softplus softshrink"""
    functions = [getattr(torch, name) for name in unary.split()]
    functions += [getattr(functional, name) for name in activations.split()]
    yield from (case(function, x.requires_grad_()) for function in functions)
    yield from (case(torch.pow, x, exponent) for exponent in (0, 0.5, -0.5, 2, -2, 2.5))
    yield case(torch.clamp, x, NAN, 1)
    yield case(torch.special.entr, x)
    # Whether GELU of an infinity is NaN depends on the CPU, in eager.
    finite = x.detach().nan_to_num(NAN, 1e4, -1e4).requires_grad_()
    yield from (case(functional.gelu, finite, approximate=kind) for kind in ("none", "tanh"))
    # PyTorch rewrites this one before any back end sees it, with another gradient at a NaN.
    yield from (
        case(functional.hardshrink, y) for y in (x.detach(), x[1:21].detach().requires_grad_())
    )
    binary = "atan2 copysign fmax fmod heaviside hypot logaddexp maximum pow remainder xlogy le ne"
    yield from (case(getattr(torch, name), *grid(SPECIAL, dtype)) for name in binary.split())
    rows = torch.stack(grid([NAN, INF, -INF, 1.0], dtype), 1)
    for function in (torch.logsumexp, torch.max, torch.argmin, torch.nansum, aten._safe_softmax):
        yield case(function, rows, 1)


def integers(dtype):
    limits = torch.iinfo(dtype)
    x, y = grid([limits.min, limits.max, -7, -1, 0, 1, 2, 5, 64], dtype)
    for function in (torch.gcd, torch.lcm):
        yield case(function, x % 12, y % 12)
    for function in (torch.bitwise_xor, torch.pow, torch.sub, torch.true_divide):
        yield case(function, x, y)
    # Eager would trap on the lowest integer divided by -1.
    divisor = torch.where((y == 0) | (y == -1), 3, y)
    yield from (case(torch.div, x, divisor, rounding_mode=mode) for mode in ("floor", "trunc"))
    yield from (case(f, x, divisor) for f in (torch.fmod, torch.remainder))
    yield from (case(f, x) for f in (torch.abs, torch.sign, torch.sum, torch.exp, torch.argmax))
    for name in ("left_shift", "right_shift", "and", "or", "xor"):
        for operands in ((x, y), (x, 3), (3, y)):
            yield case(getattr(torch, f"bitwise_{name}"), *operands)
    for function, count in itertools.product((aten.__lshift__, aten.__rshift__), (y, 3)):
        yield case(function, x, count)
    yield case(aten.floor_divide.Scalar, x, 7)
    yield case(aten.div.Scalar_mode, x, 7, rounding_mode="trunc")
    yield case(torch.fmod, x, 7)
    yield case(torch.remainder, 100, divisor)


def mixed_types():
    values = torch.tensor([0, 1, 0.1, 3, 127])
    dtypes = torch.bool, torch.uint8, torch.int64, torch.bfloat16, torch.float16, torch.float64
    tensors = [values.to(dtype) for dtype in dtypes]
    others = [*tensors[1::2], torch.tensor(0.1, dtype=torch.float64), 0.1, 3, True]

    def combine(x, others):
        return [(x + y, x * y, x == y, x > y, x.logical_and(torch.as_tensor(y))) for y in others]

    return [case(combine, x, others) for x in tensors]


def rare_overloads():
    x, y, point = normal(3, 5), normal(1, 5), normal()
    index, mask = torch.tensor([[4], [0], [2]]), x > 0
    yield case(torch.ops.prims.fma, x.detach(), y.detach(), y.detach())
    yield case(aten._reshape_alias, x, [5, 3], [3, 1])
    yield case(torch.clamp_max, x, 0.5)
    yield case(aten.fill.Tensor, x, point)
    yield case(aten.zero, x)
    yield case(torch.tril, x, -1)
    yield case(torch.scatter, x, 1, index, 2.0)
    yield case(torch.scatter_add, x, 1, index, normal(3, 1))
    yield case(aten._unsafe_index_put, x.detach(), [None, mask[0]], point.detach(), True)
    yield case(torch.index_put, x.detach(), [mask], point.detach())
    yield case(lambda x: (x + torch.eye(3, 5), x[:, :3] * torch.eye(3)), x)
    for function in (torch.xlogy, torch.special.xlog1py):
        yield from (case(function, x, 2.0), case(function, 2.0, x))
    yield case(torch.ops.prims.convert_element_type, x.detach(), torch.bfloat16)
    for mode in "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist":
        yield case(torch.cdist, normal(2, 17, 5), normal(30, 5), compute_mode=mode)
    weights = (normal(16, 32).detach() * 40).to(torch.int8)
    yield case(torch._int_mm, weights, weights.flip(0).T)
    for dtype in torch.float32, torch.bfloat16:
        rows, scales = (normal(*shape, dtype=dtype).detach() / 8 for shape in ((3, 32), (16,)))
        yield case(torch._weight_int8pack_mm, rows, weights, scales)
    nibbles = (normal(128, 128).detach() * 40).to(torch.int32) % 16
    packed = torch._convert_weight_to_int4pack_for_cpu(nibbles, 1)
    for dtype, count in (torch.float32, 1), (torch.float32, 9), (torch.bfloat16, 256):
        shapes = (count, 128), (4, 128, 2)
        rows, scales = (normal(*shape, dtype=dtype).detach() / 8 for shape in shapes)
        yield case(torch._weight_int4pack_mm_for_cpu, rows, packed, 32, scales)
    running = torch.full((5,), 0.3), torch.full((5,), 1.7)
    yield case(functional.batch_norm, normal(2, 5, 3), *running, normal(5), normal(5))

    xs, ys = [x.detach(), y.detach()], [x.detach().exp(), y.detach().exp()]
    yield case(torch._foreach_add, xs, point.detach(), alpha=2)
    yield from (case(f, xs, point.detach()) for f in (torch._foreach_mul, torch._foreach_div))
    yield from (case(torch._foreach_addcdiv, xs, xs, ys, value) for value in (2, [2, -0.5]))
    yield case(torch._foreach_pow, 0.9, xs)
    yield case(aten._foreach_copy, xs, ys)
    yield case(aten._foreach_zero, xs)

    # Only the form of these is compared. `test_random.py` tests the numbers.
    x = x.detach()
    yield case(lambda x: (x + torch.empty(5), x + torch.rand(5)), x, has_values=False)
    yield case(lambda x: x + torch.empty_strided((3, 5), (1, 3)), x, has_values=False)
    yield case(lambda x: (torch.rand_like(x), aten.uniform(x)), x, has_values=False)
    yield case(
        lambda x: (aten.bernoulli(x, 0.5), aten.bernoulli(x, x.sigmoid())), x, has_values=False
    )
    yield case(aten.native_dropout, normal(3, 5), 0.5, True, has_values=False)


def layouts():
    """Lookups, pads and norms where the axes are long enough to be tiled, and have tails."""
    x, rows, columns = normal(3, 37, 21), torch.tensor([[-1], [5]]), torch.tensor([0, -21, 20])
    yield case(lambda x, i, j: (x[:, i, j], x[j % 3, :, i], x[i % 3, j, j]), x, rows, columns)
    yield case(lambda x: (x.roll((-40, 22), (1, 2)), x.repeat(2, 1, 1, 3), x.flip(0, 2)), x)
    yield from (case(functional.pad, x, (3, 20, 1, 0), mode) for mode in ("reflect", "replicate"))
    yield case(functional.pad, x, (-20, 4, 40, -37), value=2.0)
    image = normal(2, 12, 5, 7).detach().to(memory_format=torch.channels_last).requires_grad_()
    yield case(functional.batch_norm, image, None, None, normal(12), normal(12), True)
    yield case(functional.group_norm, image, 4, normal(12), normal(12))
    yield case(functional.interpolate, image, (9, 11), mode="bilinear")
    yield case(functional.embedding, torch.tensor([[1, 2], [2, 8]]), normal(9, 21), padding_idx=1)
    half = normal(9, 12, 33, dtype=torch.bfloat16)
    yield case(functional.layer_norm, half, [33], normal(33), normal(33))
    yield case(functional.group_norm, half, 3, normal(12), normal(12))
    yield case(functional.batch_norm, half, None, None, normal(12), normal(12), True)
    yield case(functional.batch_norm, half, torch.zeros(12), torch.ones(12), training=True)
    classes = torch.tensor([3, -100, 20] * 37).view(3, 37)
    options = {"weight": normal(21).detach().exp(), "label_smoothing": 0.1}
    yield case(functional.cross_entropy, x.detach().mT.requires_grad_(), classes, **options)


def indexed():
    """Scans, scatters and searches, with repeated indices and rows that have whole vectors."""
    x, edges, wide = normal(7, 21), torch.arange(50) * 5 % 7, normal(3, 75)
    messages, repeated = normal(50, 21), edges[:, None].expand(50, 21)
    ties = torch.tensor([[1.0, NAN, 2, NAN] * 5, [-INF, -INF, 3, 3] * 5, [4, 2, 2, 4] * 5])
    for function in (torch.cumsum, torch.logcumsumexp, torch.cummax):
        yield from (case(function, wide, axis) for axis in (0, 1))
    yield from (case(function, ties, 1) for function in (torch.cummax, torch.cummin))
    yield case(lambda x: x.cumsum(1, dtype=torch.int8), ties.nan_to_num(0, 0, 0) > 1)
    yield case(lambda x, i, y: x.index_add(0, i, y.relu(), alpha=2), x, edges, messages)
    yield case(lambda x, i: x[i].sin() + x.T[:, i].T, x, edges)
    yield case(torch.index_put, x, [edges[:, None] - 7, edges[:4]], normal(4), True)
    yield case(aten._unsafe_index_put, x.detach(), [None, edges[:7]], normal(7, 1).detach())
    yield case(torch.scatter_add, x, 0, repeated[:40, :9].clone(), messages.detach())
    for kind, keeps in itertools.product(("sum", "mean", "amax"), (False, True)):
        yield case(torch.scatter_reduce, x, 0, repeated, messages, kind, include_self=keeps)
    offsets, shares = torch.tensor([0, 4, 4, 30]), normal(50).detach()
    for mode, padding in ("sum", None), ("mean", 2):
        yield case(functional.embedding_bag, edges, x, offsets, mode=mode, padding_idx=padding)
    options = {"mode": "sum", "per_sample_weights": shares, "include_last_offset": True}
    yield case(functional.embedding_bag, edges, x, torch.tensor([0, 9, 50]), **options)
    table = wide.detach().sort().values
    yield case(torch.searchsorted, table, torch.cat([table[:, ::3], ties], 1), right=True)
    yield case(torch.bucketize, wide.detach(), table[1], out_int32=True)
    yield from (case(torch.topk, wide, 3, axis) for axis in (0, 1))
    special = torch.tensor([[NAN, -INF, 1, INF, 0], [2, 3, INF, NAN, -INF]])
    yield from (case(torch.topk, special, 5, largest=each) for each in (False, True))


def sliding_windows():
    """Small enough that none is left to ATen."""
    yield case(functional.conv2d, normal(2, 3, 6, 5), normal(4, 3, 3, 2), normal(4), 2, 1)
    for rank, kind in itertools.product((2, 3), ("max", "avg")):
        x = normal(1, 2, *[4] * rank)
        yield case(getattr(functional, f"{kind}_pool{rank}d"), x, 2, 2, 1)
        yield case(getattr(functional, f"adaptive_{kind}_pool{rank}d"), x, 2)


GROUPS = {
    "float32": lambda: special_values(torch.float32),
    "bfloat16": lambda: special_values(torch.bfloat16),
    "int64": lambda: integers(torch.int64),
    "int8": lambda: integers(torch.int8),
    "mixed_types": mixed_types,
    "rare_overloads": rare_overloads,
    "layouts": layouts,
    "indexed": indexed,
    "sliding_windows": sliding_windows,
}
