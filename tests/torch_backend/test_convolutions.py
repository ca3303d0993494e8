"""Convolutions and pooling against ATen. The elements are small integers, so sums are exact."""

import math
import random

import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx

import fusewright as fw
from fusewright.frontends.torch import devices
from fusewright.frontends.torch.graphs import CompiledGraph
from fusewright.frontends.torch.ops import convolutions, decompositions, pooling

aten = torch.ops.aten


def integers(*shape, is_last=False, dtype=torch.float32):
    x = torch.randint(-3, 4, shape).to(dtype)
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if is_last else x


def run(function, *arguments, is_dynamic=False):
    """Compares it with eager, and returns what each step is: a scheduler's name, or "host op"."""
    mode = "symbolic" if is_dynamic else "fake"
    graph = CompiledGraph(make_fx(function, decompositions(), tracing_mode=mode)(*arguments))
    with fw.profile() as profile:
        results = graph(list(arguments))
    torch.testing.assert_close(list(results), list(function(*arguments)), equal_nan=True)
    return [row.name.partition(":")[0] for row in profile.rows]


@pytest.fixture
def at_any_price(monkeypatch):
    """The formulas are right for more shapes than they are quick for."""
    for module in convolutions, pooling:
        monkeypatch.setattr(module, "_require_gain", lambda *_, **__: None)


def draw_convolution(seed):
    rng, _ = random.Random(seed), torch.manual_seed(seed)
    rank, is_transposed = rng.choice([1, 2, 2, 2, 3]), rng.random() < 0.25

    def each(*choices):
        return rng.choices(choices, k=rank)

    sizes, strides, pads = each(1, 2, 3, 3, 4 - rank // 3), each(1, 1, 2, 3), each(0, 1, 1, 2)
    strides = strides if rng.random() < 0.6 else [1] * rank
    dilations = [rng.choice([1, 1, 2]) if stride == 1 else 1 for stride in strides]
    groups, inputs, outputs = rng.choice(
        [(1, rng.choice([1, 3, 16, 67]), rng.choice([1, 8, 21, 64]))] * 3
        + [(rng.choice([2, 19]), 1, 1), (3, rng.choice([1, 4]), rng.choice([2, 16]))]
    )
    least = [
        max((n - 1) * d + 1, 2 * p + 1) for n, d, p in zip(sizes, dilations, pads, strict=True)
    ]
    shape = [n + rng.choice([0, 1, 5, 40 // rank**2 * 2]) for n in least]
    is_last = rank == 2 and rng.random() < 0.4
    x = integers(rng.choice([1, 2, 5]), groups * inputs, *shape, is_last=is_last)
    channels = (groups * inputs, outputs) if is_transposed else (groups * outputs, inputs)
    weight = integers(*channels, *sizes, is_last=is_last)
    extra = [rng.randrange(stride) * is_transposed for stride in strides]
    return (
        x,
        weight,
        integers(groups * outputs),
        [strides, pads, dilations, is_transposed, extra, groups],
    )


@pytest.mark.parametrize("seed", range(11))
def test_random_convolutions_and_their_gradients(seed, at_any_price):
    x, weight, bias, options = draw_convolution(seed)

    def function(x, weight, bias, grad):
        gradients = aten.convolution_backward(grad, x, weight, [len(bias)], *options, [True] * 3)
        return aten.convolution(x, weight, bias, *options).relu(), *gradients

    grad = torch.randint_like(aten.convolution(x, weight, bias, *options), -3, 4)
    assert "host op" not in run(function, x, weight, bias, grad)


@pytest.mark.parametrize("seed", range(6))
def test_random_pooling_and_its_gradients(seed, at_any_price):
    rng, _ = random.Random(seed), torch.manual_seed(seed)
    rank = rng.choice([2, 2, 3])
    sizes, strides = rng.choices(range(1, 8 - rank * 2 + 2), k=rank), rng.choices([1, 2, 3], k=rank)
    options = sizes, strides, [rng.randint(0, size // 2) for size in sizes]
    shape = [size + rng.choice([0, 3, 10]) for size in sizes]
    x = integers(rng.choice([1, 2]), rng.choice([1, 3, 17]), *shape, is_last=rng.random() < 0.5)
    rounds_up = rng.random() < 0.5
    if seed % 2:
        name, options = f"avg_pool{rank}d", (*options, rounds_up, rng.random() < 0.5, None)
    else:
        name, options = f"max_pool{rank}d_with_indices", (*options, [1] * rank, rounds_up)
        x[x == 3], x[x < 0] = math.nan if seed % 4 else 3, -math.inf

    def function(x, grad):
        results = getattr(aten, name)(x, *options)
        y, *indices = [results] if seed % 2 else results
        return y, *indices, getattr(aten, f"{name}_backward")(grad, x, *options, *indices)

    pooled = getattr(aten, name)(x, *options)
    grad = torch.randint_like(pooled if seed % 2 else pooled[0], -3, 4)
    assert "host op" not in run(function, x, grad)


def test_a_norm_an_activation_and_a_residual_fuse_into_the_product():
    def block(x, first, second, mean, variance):
        norm = aten._native_batch_norm_legit_no_training
        y = norm(F.conv2d(x, first), None, None, mean, variance, 0.1, 0.75)[0].relu()
        return ((F.conv2d(y, second, padding=1) + x).relu(),)

    weights = integers(32, 32, 1, 1), integers(32, 32, 3, 3)
    steps = run(block, integers(2, 32, 20, 20), *weights, integers(32), torch.full([32], 0.25))
    assert steps.count("matmul") == 2 and len(steps) == 3  # The other one pads.


def test_each_layer_of_an_inverted_residual_is_computed_once():
    def block(x, widen, depthwise, narrow):
        y = F.conv2d(F.hardtanh(F.conv2d(x, widen)), depthwise, groups=32)
        return (F.conv2d(F.max_pool2d(y.relu(), 2), narrow),)

    weights = integers(32, 8, 1, 1), integers(32, 1, 3, 3), integers(8, 32, 1, 1)
    steps = run(block, integers(1, 8, 14, 14), *weights)
    assert [steps.count(name) for name in ("matmul", "stencil")] == [2, 1]
    assert len(steps) == 5  # The pooling, and the depthwise weights with their channels last.


def test_the_batch_and_the_image_may_be_symbolic():
    dense, depthwise = integers(16, 8, 3, 3), integers(16, 1, 3, 3)

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.dense, self.depthwise = map(torch.nn.Parameter, (dense, depthwise))

        def forward(self, x):
            y = F.conv2d(F.conv2d(x, self.dense, None, 2, 1), self.depthwise, None, 1, 1, 1, 16)
            return F.max_pool2d(y, 3, 2, 1)

    network = Network().requires_grad_(False)
    compiled = torch.compile(network, backend="fusewright", dynamic=True)
    before = fw.stats().host_op_runs
    for shape in (2, 8, 21, 30), (3, 8, 26, 23):
        x = integers(*shape)
        torch.testing.assert_close(compiled(x), network(x), check_stride=True)
    assert fw.stats().host_op_runs == before


@pytest.mark.parametrize(
    ("function", "shapes", "is_last"),
    [
        (lambda x, w: F.conv2d(x, w, padding=3), [(4, 32, 8, 8), (32, 32, 7, 7)], False),
        (lambda x, w: F.conv2d(x, w, padding=1), [(1, 64, 32, 32), (64, 64, 3, 3)], True),
        (lambda x, w: F.conv2d(x, w, None, 2, 2, 1, 64), [(1, 64, 64, 64), (64, 1, 5, 5)], False),
        (lambda x: F.avg_pool2d(x, 3, 2, 1), [(1, 32, 16, 16)], True),
        (lambda x: F.adaptive_avg_pool2d(x, 3), [(1, 2, 7, 7)], False),
    ],
)
def test_what_aten_does_better_is_left_to_it(function, shapes, is_last):
    arguments = (integers(*shape, is_last=is_last) for shape in shapes)
    assert run(lambda *given: (function(*given),), *arguments) == ["host op"]


def test_an_operand_may_hold_one_value(at_any_price):
    run(lambda x: (F.conv2d(x, torch.ones(8, 4, 3, 3)),), integers(1, 4, 9, 9))


def test_a_bias_of_another_type_raises_as_in_eager():
    arguments = integers(1, 8, 9, 9), integers(16, 8, 3, 3), integers(16, dtype=torch.float64)
    with pytest.raises(RuntimeError, match="should be the same"):
        F.conv2d(*arguments)
    with pytest.raises(RuntimeError, match="should be the same"):
        torch.compile(F.conv2d, backend="fusewright")(*arguments)


def test_a_gpu_leaves_them_to_aten():
    lowerings = devices.gpu_device(torch.device("cuda", 0)).lowerings
    assert not [op for op in lowerings if "convolution" in op.name() or "pool" in op.name()]


def test_too_much_output_padding_raises_as_in_eager():
    compiled = torch.compile(F.conv_transpose2d, backend="fusewright")
    with pytest.raises(RuntimeError, match="output padding must be smaller"):
        compiled(integers(1, 4, 5, 5), integers(4, 2, 3, 3), stride=2, output_padding=2)
