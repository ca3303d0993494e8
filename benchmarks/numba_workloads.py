"""Workloads as a numba user writes them: parallel loops, with constants of the arrays' type.

numba compiles few of the NumPy versions, since it lacks `keepdims` and most uses of `axis`.
"""

import math

import numba
import numpy as np

WORKLOADS = {}


def loops(function):
    WORKLOADS[function.__name__] = numba.njit(parallel=True, fastmath=True)(function)


@loops
def bias_gelu(x, bias):
    real, out = x.dtype.type, np.empty_like(x)
    half, one, slope, cubic = real(0.5), real(1), real(math.sqrt(2 / math.pi)), real(0.044715)
    for i in numba.prange(len(x)):
        for j in range(x.shape[1]):
            z = x[i, j] + bias[j]
            out[i, j] = z * half * (one + np.tanh(slope * z * (one + cubic * z * z)))
    return out


@loops
def silu_mul(gate, value):
    return gate * value / (gate.dtype.type(1) + np.exp(-gate))


@loops
def pairwise_distances(points, others):
    out = np.empty((len(points), len(others)), points.dtype)
    for i in numba.prange(len(points)):
        for j in range(len(others)):
            total = points.dtype.type(0)
            for k in range(3):
                total += (points[i, k] - others[j, k]) ** 2
            out[i, j] = np.sqrt(total)
    return out


@loops
def softmax(logits):
    out = np.empty_like(logits)
    for i in numba.prange(len(logits)):
        top, total = logits[i, 0], logits.dtype.type(0)
        for j in range(logits.shape[1]):
            top = max(top, logits[i, j])
        for j in range(logits.shape[1]):
            out[i, j] = np.exp(logits[i, j] - top)
            total += out[i, j]
        for j in range(logits.shape[1]):
            out[i, j] /= total
    return out


@loops
def add_layernorm(x, residual, scale, shift):
    real, columns, out = x.dtype.type, x.shape[1], np.empty_like(x)
    for i in numba.prange(len(x)):
        total, squares = real(0), real(0)
        for j in range(columns):
            total += x[i, j] + residual[i, j]
        mean = real(total / columns)
        for j in range(columns):
            squares += (x[i, j] + residual[i, j] - mean) ** 2
        inverse = real(1 / np.sqrt(squares / columns + 1e-5))
        for j in range(columns):
            out[i, j] = (x[i, j] + residual[i, j] - mean) * inverse * scale[j] + shift[j]
    return out


@loops
def rmsnorm(x, scale):
    real, columns, out = x.dtype.type, x.shape[1], np.empty_like(x)
    for i in numba.prange(len(x)):
        squares = real(0)
        for j in range(columns):
            squares += x[i, j] * x[i, j]
        inverse = real(1 / np.sqrt(squares / columns + 1e-6))
        for j in range(columns):
            out[i, j] = scale[j] * x[i, j] * inverse
    return out


@loops
def transpose_add(x, flipped):
    return np.maximum(x + flipped.T, x.dtype.type(0))


@loops
def laplacian(grid):
    four, out = grid.dtype.type(4), np.empty((len(grid) - 2, grid.shape[1] - 2), grid.dtype)
    for i in numba.prange(len(out)):
        for j in range(out.shape[1]):
            around = grid[i + 2, j + 1] + grid[i, j + 1] + grid[i + 1, j + 2] + grid[i + 1, j]
            out[i, j] = around - four * grid[i + 1, j + 1]
    return out
