"""Matmuls and attention under PyTorch, where sizes are constants unless they are dynamic."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx

import fusewright as fw
from fusewright.frontends.torch.graphs import CompiledGraph
from fusewright.frontends.torch.ops import decompositions
from fusewright.ir.products import MAX_FEATURES
from tests.fuzz.products import SIZES, laid_out, pick, sizes

NONEMPTY = [n for n in SIZES if n]


def run(function, arguments, is_dynamic=False):
    """Its results, and the scheduler of each kernel. Nothing may stay in ATen."""
    mode = "symbolic" if is_dynamic else "fake"
    graph = CompiledGraph(make_fx(function, decompositions(), tracing_mode=mode)(*arguments))
    with fw.profile() as profile:
        results = graph(list(arguments))
    names = [row.name.partition(":")[0] for row in profile.rows]
    assert "host op" not in names
    return results, names


def tensor(rng, x):
    while min((view := laid_out(rng, x)).strides, default=0) < 0:
        pass
    return torch.from_numpy(view)


@pytest.mark.parametrize("seed", range(30))
def test_random_matmuls(seed):
    rng = np.random.default_rng(seed)
    n = sizes(rng, "bmkn", NONEMPTY)
    function, *terms = pick(
        rng,
        [
            (lambda a, b, c: (a @ b,), "mk", "kn", "n"),
            (lambda a, b, c: (torch.addmm(c, a, b, alpha=2, beta=3),), "mk", "kn", "mn"),
            (lambda a, b, c: (F.linear(a.abs(), b, c).relu() * 2,), "bmk", "nk", "n"),
            (lambda a, b, c: (a @ b - c,), "bmk", "bkn", "mn"),
            (lambda a, b, c: (torch.addmv(c, a, b),), "mk", "k", "m"),
            (lambda a, b, c: ((a @ b).mT.contiguous(),), "mk", "bkn", "n"),
        ],
    )
    arguments = [tensor(rng, rng.integers(-2, 3, [n[x] for x in t]).astype("f4")) for t in terms]
    results, _ = run(function, arguments, seed % 5 == 0)
    torch.testing.assert_close(tuple(results), function(*arguments), rtol=0, atol=0)


@pytest.mark.parametrize("seed", range(16))
def test_random_attention(seed):
    rng = np.random.default_rng(seed)
    n = sizes(rng, "bglijd", NONEMPTY[2:], 2**27)
    queries = torch.randn(n["b"], n["i"], n["g"] * n["l"], n["d"]).transpose(1, 2)
    keys, values = torch.randn(2, n["b"], n["g"], n["j"], n["d"])
    mask = torch.rand(n["b"], 1, n["i"], n["j"]) < torch.rand(n["i"], 1) * 2 - 0.5
    kind, scale = pick(rng, ["none", "causal", "causal", "bool", "float"]), pick(rng, [None, 0.03])

    def attend(q, k, v, mask):
        mask = {"bool": mask, "float": torch.where(mask, 0.5, -1e30)}.get(kind)
        options = {"is_causal": kind == "causal", "scale": scale, "enable_gqa": n["l"] > 1}
        return (F.scaled_dot_product_attention(q, k, v, mask, **options),)

    arguments = [queries, keys, values, mask]
    results, schedulers = run(attend, arguments, seed % 5 == 0)
    torch.testing.assert_close(tuple(results), attend(*arguments), rtol=0, atol=2e-5)
    has_huge_heads = n["d"] > MAX_FEATURES and 2 * n["d"] > n["i"]  # Then the scores are stored.
    assert ("attention" in schedulers, "matmul" in schedulers) == (
        not has_huge_heads,
        has_huge_heads,
    )


@pytest.mark.parametrize("seed", range(8))
def test_random_attention_backward(seed):
    rng = np.random.default_rng(seed)
    n = sizes(rng, "bglijd", NONEMPTY, 2**22)
    n["d"] += 1  # Heads of one element run in ATen.
    queries, gradient = torch.randn(2, n["b"], n["i"], n["g"] * n["l"], n["d"]).transpose(2, 3)
    keys, values = torch.randn(2, n["b"], n["g"], n["j"], n["d"])
    mask = torch.rand(n["b"], 1, n["i"], n["j"]) < torch.rand(n["i"], 1) * 2 - 0.5
    kind = pick(rng, ["none", "causal", "bool"])

    def gradients(q, k, v, mask, gradient):
        inputs = [x.detach().requires_grad_() for x in (q, k, v)]
        options = {"is_causal": kind == "causal", "enable_gqa": n["l"] > 1}
        y = F.scaled_dot_product_attention(*inputs, mask if kind == "bool" else None, **options)
        return torch.autograd.grad(y, inputs, gradient)

    arguments = [queries, keys, values, mask, gradient]
    results, _ = run(gradients, arguments, seed % 4 == 0)
    exact = gradients(*(x if x is mask else x.double() for x in arguments))
    for got, want in zip(results, exact, strict=True):
        # Where a row has one key, its terms cancel, and only their rounding is left.
        floor = (n["i"] * n["d"]) ** 0.5 / 4
        torch.testing.assert_close(
            got, want.float(), rtol=0, atol=1e-5 * max(want.abs().max(), floor)
        )


def test_attention_that_is_written_out_is_one_kernel():
    def attend(q, k, v, bias):
        return (torch.softmax(q @ k.mT / 4 + bias, -1) @ v,)

    arguments = [*torch.randn(3, 2, 3, 40, 16), torch.randn(3, 40, 40)]
    results, schedulers = run(attend, arguments)
    torch.testing.assert_close(tuple(results), attend(*arguments))
    assert schedulers == ["attention"]


@pytest.mark.parametrize("order", [(True, False), (False, True)])
def test_causal_attention_skips_no_scores_that_another_needs(order):
    def attend(q, k, v):
        return tuple(F.scaled_dot_product_attention(q, k, v, is_causal=x) for x in order)

    arguments = list(torch.randn(3, 1, 2, 200, 16))
    torch.testing.assert_close(tuple(run(attend, arguments)[0]), attend(*arguments))


def test_a_masked_row_still_meets_a_value_that_is_not_finite():
    def attend(*arguments):
        return (F.scaled_dot_product_attention(*arguments),)

    arguments = [*torch.randn(3, 1, 2, 20, 16), torch.ones(20, 20).tril(-1) > 0]
    arguments[2][0, 0, 3, 5] = torch.inf
    results, _ = run(attend, arguments)
    torch.testing.assert_close(tuple(results), attend(*arguments), equal_nan=True)


def test_a_product_that_counts_for_nothing_is_not_looked_at():
    def add(bias, x):
        return torch.addmm(bias, x, x, alpha=0)

    arguments = torch.randn(5, 5), torch.full((5, 5), torch.inf)
    got = torch.compile(add, backend="fusewright")(*arguments)
    torch.testing.assert_close(got, add(*arguments), equal_nan=True)


def test_a_batch_of_sequences_keeps_its_epilogue():
    def layer(x, weight, bias):
        return (F.gelu(F.linear(x, weight, bias)) + x,)

    arguments = [torch.randn(4, 50, 300), torch.randn(300, 300) / 17, torch.randn(300)]
    results, schedulers = run(layer, arguments)
    torch.testing.assert_close(tuple(results), layer(*arguments))
    assert schedulers == ["matmul"]


@pytest.mark.parametrize(
    ("dtype", "queries", "is_causal"),
    [(torch.float32, 40, True), (torch.float32, 1, False), (torch.float64, 40, False)],
)
def test_attention_of_huge_values_does_not_overflow(dtype, queries, is_causal):
    def attend(*arguments):
        return (F.scaled_dot_product_attention(*arguments, is_causal=is_causal),)

    generator, scale = torch.Generator().manual_seed(0), torch.finfo(dtype).max / 2
    q, k, v = (
        torch.rand(1, 2, n, 16, dtype=dtype, generator=generator) for n in (queries, 300, 300)
    )
    (got,), _ = run(attend, [q, k, v * scale])
    torch.testing.assert_close(got / scale, attend(q, k, v)[0])
