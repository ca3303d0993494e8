"""Functions that are worth fusing, written as a NumPy user writes them.

`WORKLOADS` maps each name to its function, and `make_arguments(name, rows, columns)` gives its
arguments. The largest array of a workload, argument or result, has about `rows * columns` elements.
No function changes its arguments, and only NumPy is needed.
"""

import math

import numpy as np

CHANNELS, GROUPS, HEADS = 32, 8, 8

WORKLOADS = {}
_KINDS = {}


def make_arguments(name, rows, columns):
    """The arguments of a workload. The same call always gives the same values."""
    rng = np.random.default_rng(0)
    return [draw(rng, rows, columns) for draw in _KINDS[name]]


def workload(*kinds):
    """Register a function. Each kind draws one argument: `kind(rng, rows, columns)`."""

    def register(function):
        WORKLOADS[function.__name__] = function
        _KINDS[function.__name__] = kinds
        return function

    return register


def normal(shape_of):
    return lambda rng, *size: rng.standard_normal(shape_of(*size), dtype=np.float32)


def uniform(shape_of, low, high, dtype=np.float32):
    return lambda rng, *size: low + (high - low) * rng.random(shape_of(*size), dtype=dtype)


# Shapes, as functions of the size.


def matrix(rows, columns):
    return rows, columns


def per_row(rows, columns):
    return rows, 1


def per_column(rows, columns):
    return (columns,)


def by_head(rows, columns):
    return HEADS, rows, math.ceil(columns / HEADS)


def by_token(rows, columns):
    return rows, HEADS * math.ceil(columns / HEADS)


MATRIX, VECTOR = normal(matrix), normal(per_column)


# Elementwise.


@workload(MATRIX, VECTOR)
def bias_gelu(x, bias):
    z = x + bias
    return z * 0.5 * (1 + np.tanh(math.sqrt(2 / math.pi) * z * (1 + 0.044715 * z * z)))


@workload(MATRIX, MATRIX)
def silu_mul(gate, value):
    return gate * value / (1 + np.exp(-gate))


@workload(MATRIX, MATRIX, MATRIX, uniform(matrix, 0.01, 1))
def adam_step(weight, gradient, momentum, power):
    """The tenth step of Adam, with the usual constants."""
    momentum = 0.9 * momentum + 0.1 * gradient
    power = 0.999 * power + 0.001 * gradient * gradient
    step = momentum / (1 - 0.9**10) / (np.sqrt(power / (1 - 0.999**10)) + 1e-8)
    return weight - 1e-3 * step, momentum, power


def normal_tail(t):
    """The polynomial of Abramowitz and Stegun's formula 26.2.17."""
    high = 1.781477937 + t * (-1.821255978 + t * 1.330274429)
    return t * (0.319381530 + t * (-0.356563782 + t * high))


def normal_cdf(x):
    """Within 7.5e-8. NumPy has no error function, so its users write this."""
    density = np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
    tail = density * normal_tail(1 / (1 + 0.2316419 * np.abs(x)))
    return np.where(x > 0, 1 - tail, tail)


@workload(*[uniform(matrix, *bounds, np.float64) for bounds in [(50, 150), (50, 150), (0.1, 5)]])
def black_scholes(spot, strike, years, rate=0.03, volatility=0.25):
    """The prices of European calls and puts, in float64."""
    spread = volatility * np.sqrt(years)
    d1 = (np.log(spot / strike) + rate * years) / spread + 0.5 * spread
    discounted = strike * np.exp(-rate * years)
    call = spot * normal_cdf(d1) - discounted * normal_cdf(d1 - spread)
    return call, call - spot + discounted


# Reductions.


@workload(MATRIX, MATRIX)
def column_sum(values, weights):
    return np.sum(values * weights, axis=0)


@workload(MATRIX, uniform(matrix, 0, 1))
def logistic_loss(logits, targets):
    softplus = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
    return (softplus - targets * logits).mean()


@workload(normal(lambda rows, columns: (rows, 3)), normal(lambda rows, columns: (columns, 3)))
def pairwise_distances(points, others):
    offsets = points[:, None, :] - others[None, :, :]
    return np.sqrt(np.sum(offsets * offsets, axis=-1))


# Normalizations: a reduction whose result meets its own input.


@workload(MATRIX)
def softmax(logits):
    weights = np.exp(logits - np.max(logits, axis=-1, keepdims=True))
    return weights / np.sum(weights, axis=-1, keepdims=True)


def padding_mask(rng, rows, columns):
    """For each query, which keys it may see. It sees at least one."""
    return np.arange(columns) <= rng.integers(columns, size=(math.ceil(rows / HEADS), 1))


@workload(normal(lambda rows, columns: (HEADS, math.ceil(rows / HEADS), columns)), padding_mask)
def masked_softmax(scores, visible):
    return softmax(np.where(visible, scores * 0.125, -np.inf))


@workload(MATRIX, lambda rng, rows, columns: rng.integers(columns, size=rows))
def cross_entropy(logits, labels):
    """The log-softmax, which a backward pass needs, and the mean loss."""
    shifted = logits - np.max(logits, axis=-1, keepdims=True)
    log_probabilities = shifted - np.log(np.sum(np.exp(shifted), axis=-1, keepdims=True))
    return log_probabilities, -log_probabilities[np.arange(len(labels)), labels].mean()


def normalize_rows(x):
    deviation = x - np.mean(x, axis=-1, keepdims=True)
    return deviation / np.sqrt(np.mean(deviation**2, axis=-1, keepdims=True) + 1e-5)


@workload(MATRIX, MATRIX, VECTOR, VECTOR)
def add_layernorm(x, residual, scale, shift):
    return normalize_rows(x + residual) * scale + shift


@workload(MATRIX, VECTOR)
def rmsnorm(x, scale):
    mean_square = np.mean(x**2, axis=-1, keepdims=True)
    return scale * x / np.sqrt(mean_square + 1e-6)


@workload(
    normal(lambda rows, columns: (math.ceil(rows / CHANNELS), CHANNELS, columns)),
    *[normal(lambda rows, columns: (CHANNELS,))] * 2,
)
def group_norm(x, scale, shift):
    normalized = normalize_rows(x.reshape(len(x), GROUPS, -1)).reshape(x.shape)
    return normalized * scale[:, None] + shift[:, None]


@workload(MATRIX, MATRIX, normal(per_row), uniform(per_row, 0.5, 2), VECTOR)
def layernorm_bwd(gradient, x, mean, inverse_std, scale):
    """The gradients of layer norm's input, scale and shift: sums along both axes."""
    normalized = inverse_std * (x - mean)
    scaled = scale * gradient
    along_ones = np.mean(scaled, axis=-1, keepdims=True)
    along_normalized = np.mean(scaled * normalized, axis=-1, keepdims=True)
    return (
        (scaled - along_ones - along_normalized * normalized) * inverse_std,
        np.sum(gradient * normalized, axis=0),
        np.sum(gradient, axis=0),
    )


@workload(MATRIX)
def standardize(samples):
    return (samples - np.mean(samples, axis=0)) / np.std(samples, axis=0)


# Movement: transposes, slices and concatenation.


@workload(MATRIX, normal(lambda rows, columns: (columns, rows)))
def transpose_add(x, flipped):
    return np.maximum(x + flipped.T, 0)


@workload(normal(by_token), normal(lambda *size: by_token(*size)[1:]))
def split_heads(projected, bias):
    """From token-major to head-major order. The copy is what moves the data."""
    return (projected + bias).reshape(len(projected), HEADS, -1).transpose(1, 0, 2).copy()


@workload(normal(by_head), normal(by_token))
def merge_heads(heads, residual):
    return residual + heads.transpose(1, 0, 2).reshape(residual.shape)


@workload(MATRIX, VECTOR, VECTOR)
def rope(x, cosines, sines):
    """Rotary position embedding."""
    middle = x.shape[1] // 2
    first, second = x[:, :middle], x[:, middle:]
    return cosines * x + sines * np.concatenate((-second, first), axis=1)


@workload(MATRIX)
def laplacian(grid):
    inner = slice(1, -1)
    neighbours = grid[2:, inner] + grid[:-2, inner] + grid[inner, 2:] + grid[inner, :-2]
    return neighbours - 4 * grid[inner, inner]


@workload(normal(lambda rows, columns: (math.isqrt(rows) + 2, math.isqrt(rows) + 2, columns)))
def heat_3d(u):
    """One explicit step of the heat equation, on a seven-point stencil."""
    inner = slice(1, -1)
    along_z = u[2:, inner, inner] + u[:-2, inner, inner]
    along_y = u[inner, 2:, inner] + u[inner, :-2, inner]
    along_x = u[inner, inner, 2:] + u[inner, inner, :-2]
    return 0.4 * u[inner, inner, inner] + 0.1 * (along_z + along_y + along_x)


# These have three sizes or more, so `benchmarks.products` draws their arguments.


def matmul(x, w):
    return x @ w


def linear_gelu(x, w, bias):
    return bias_gelu(x @ w, bias)


def attention(queries, keys, values):
    return softmax(queries @ keys.mT / math.sqrt(keys.shape[-1])) @ values


def causal_attention(queries, keys, values):
    scores = queries @ keys.mT / math.sqrt(keys.shape[-1])
    return softmax(np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)) @ values
