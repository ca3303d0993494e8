"""The workloads that are one numexpr expression. A float literal there would be a float64."""

import math

from numexpr import evaluate


def bias_gelu(x, bias):
    slope, cubic = map(x.dtype.type, (math.sqrt(2 / math.pi), 0.044715))
    source = "z / 2 * (1 + tanh(slope * z * (1 + cubic * z * z)))".replace("z", "(x + bias)")
    return evaluate(source, {"x": x, "bias": bias, "slope": slope, "cubic": cubic})


def silu_mul(gate, value):
    return evaluate("gate * value / (1 + exp(-gate))", {"gate": gate, "value": value})


def column_sum(values, weights):
    return evaluate("sum(values * weights, axis=0)", {"values": values, "weights": weights})


def transpose_add(x, flipped):
    return evaluate("where(x + y > 0, x + y, 0)", {"x": x, "y": flipped.T})


def laplacian(grid):
    inner = slice(1, -1)
    parts = grid[2:, inner], grid[:-2, inner], grid[inner, 2:], grid[inner, :-2], grid[inner, inner]
    return evaluate("a + b + c + d - 4 * e", dict(zip("abcde", parts, strict=True)))


WORKLOADS = {f.__name__: f for f in (bias_gelu, silu_mul, column_sum, transpose_add, laplacian)}
