"""What is compiled again, and what is not."""

import numpy as np
import pytest

import fusewright as fw
from tests.frontends.compare import compare, from_source, integers, uniform


def compilations(compiled, *arguments):
    """How many kernels a call builds. Its results must be NumPy's."""
    before = fw.stats().compilations
    compare(compiled, *arguments)
    return fw.stats().compilations - before


@pytest.mark.parametrize(
    "source",
    [
        "np.tanh(x * y) + x.shape[0]",
        "x.T.copy()",
        "x.sum(0), x.max(1)",
        "x.mean()",
        "(x - x.mean(0)) / x.sum(0)",
        "e = np.exp(x - x.max(1, keepdims=True)); e / e.sum(1, keepdims=True)",
        "h = x.shape[1] // 2; np.concatenate([-x[:, h:], x[:, :h]], 1)",
        "x.reshape(len(x), 2, -1).sum(2)",
        "np.tril(x) + np.arange(x.shape[1])",
        "x[i] * y",
    ],
)
def test_new_sizes_and_scalars_compile_nothing(source):
    compiled = fw.jit(from_source(source), strict=True)
    counts = [
        compilations(compiled, uniform(rows, columns), 1 / rows, integers(columns + 1))
        for rows, columns in [(9, 14), (10, 6), (64, 64), (131, 1030), (9, 14)]
    ]
    assert counts[0] > 0
    assert counts[1:] == [0, 0, 0, 0]


@pytest.mark.parametrize(
    ("source", "shapes"),
    [
        ("x.sum(1)", [(5, 7), (2, 70_001), (9, 80_000), (3, 90_000)]),
        ("x.sum(0)", [(5, 7), (1100, 70), (900, 40), (5000, 17)]),
        ("x @ x[::-1].T", [(9, 14), (300, 500), (3, 40), (420, 333)]),
        ("-x", [(5, 7), (1, 7), (3, 4), (1, 9)]),
    ],
)
def test_each_class_of_sizes_is_compiled_once(source, shapes):
    compiled = fw.jit(from_source(source), strict=True)
    assert [compilations(compiled, integers(*shape)) for shape in shapes] == [1, 1, 0, 0]


def network(x, layers):
    for weights, bias in layers:
        x = np.tanh(x @ weights + bias)
        x = x / x.sum(1, keepdims=True)
    return x @ x.T


@pytest.mark.parametrize("widths", [[8] * 7, [8, 5, 19, 3, 33, 8, 6]])
def test_identical_hidden_layers_are_compiled_once(widths):
    layers = [
        (uniform(widths[at], widths[at + 1], seed=at), uniform(widths[at + 1], seed=at))
        for at in range(6)
    ]
    runs = fw.stats().kernel_runs
    # One for the matmuls with their epilogues, one for the divisions, and one for the last matmul.
    assert compilations(fw.jit(network, strict=True), uniform(4, 8), layers) == 3
    assert fw.stats().kernel_runs - runs == 13


@pytest.mark.parametrize(
    "source",
    [
        "x - y, a - b",
        "x.sum(0), a.sum(1)",
        "x[::2] + 1, a[::3] + 1",
        "x**2, a**3",
        "x + 1, a + 2",
        "x - y, b - a.T",
        "np.maximum(x, 0.0), np.maximum(a.astype(np.float32), 1)",
        "(x.T + 1).copy(), a.T + 1",
        "x - y + x, a - b + b",
    ],
)
def test_kernels_that_are_nearly_alike_are_not_confused(source):
    compiled = fw.jit(from_source(f"a, b = i; {source}"), strict=True)
    x, y, a, b = (uniform(7, 7, seed=seed) for seed in range(4))
    compare(compiled, x, y, (a, b))
