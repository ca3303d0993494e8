"""Transformer layers in eval mode, distances, 8-bit products, and floats that change."""

import functools
import math

import pytest
import torch
from torch import nn, optim

import fusewright as fw
from tests.torch_backend.cases import case, grid
from tests.torch_backend.harness import check


def assert_fuses(function, *args, **kwargs):
    with torch.no_grad():
        expected, before = function(*args, **kwargs), fw.stats()
        got = torch.compile(function, backend="fusewright")(*args, **kwargs)
    torch.testing.assert_close(got, expected, equal_nan=True)
    assert fw.stats().kernel_runs > before.kernel_runs
    assert fw.stats().host_op_runs == before.host_op_runs


def with_random_weights(module):
    torch.manual_seed(0)
    for parameter in module.parameters():
        nn.init.normal_(parameter, std=0.3)
    return module.eval(), torch.randn(3, 10, 16)


PADDING = torch.arange(10) >= torch.tensor([[10], [4], [0]])  # The last row is NaN in eager.
LATER = torch.ones(10, 10, dtype=torch.bool).triu(1)


@pytest.mark.parametrize(
    ("options", "masks"),
    [
        ({}, {}),
        ({"norm_first": True, "activation": "gelu"}, {"src_key_padding_mask": PADDING}),
        ({}, {"src_mask": LATER * -0.5}),  # In this path of eager's, that hides a key too.
    ],
)
def test_an_encoder_layer(options, masks):
    layer, x = with_random_weights(
        nn.TransformerEncoderLayer(16, 2, 24, batch_first=True, **options)
    )
    assert_fuses(layer, x, **masks)


def test_attention():
    attention, x = with_random_weights(nn.MultiheadAttention(16, 4, batch_first=True))
    assert_fuses(attention, x, x, x, attn_mask=LATER)


def test_distances_at_special_values():
    x = torch.stack(grid([math.nan, math.inf, -0.0, 1.5], torch.float32), 1)
    outcome = check([case(torch.cdist, x, x, p) for p in (0, 0.5, 1, 2, 3, math.inf)])
    assert not outcome.failures and not outcome.declined


def test_a_float_that_changes_is_an_operand():
    def function(x, y, rate):
        updated = x.clone().sub_(y, alpha=rate), x.clone().addcmul_(x, y, value=rate)
        return *updated, torch.add(x, y[0], alpha=1 - rate), x.lerp(y, rate), rate**x

    compiled = torch.compile(function, backend="fusewright")
    x, y = torch.linspace(-2, 3, 70, dtype=torch.bfloat16).view(2, 5, 7)
    for step, rate in enumerate([0.5, 0.25, 0.75, 0.125]):
        traces = fw.stats().traces
        rounded_once = tuple(z.to(x.dtype) for z in function(x.float(), y.float(), rate))
        torch.testing.assert_close(compiled(x, y, rate), rounded_once)
        assert (fw.stats().traces > traces) == (step < 2)


ONE_CYCLE = functools.partial(optim.lr_scheduler.OneCycleLR, max_lr=0.1, total_steps=12)
COSINE = functools.partial(optim.lr_scheduler.CosineAnnealingLR, T_max=12)


@pytest.mark.parametrize(
    ("kind", "options", "scheduler"),
    [
        (optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}, ONE_CYCLE),
        (optim.AdamW, {"foreach": True}, COSINE),
        (optim.AdamW, {"foreach": False}, ONE_CYCLE),  # It changes a beta too.
    ],
)
def test_a_new_learning_rate_compiles_nothing(kind, options, scheduler):
    def train(compile):
        torch.manual_seed(0)
        weights = [torch.randn(shape, requires_grad=True) for shape in ((5, 19), (7,))]
        optimizer = kind(weights, lr=0.1, **options)
        schedule, step, counts = scheduler(optimizer), compile(optimizer.step), []
        for _ in range(11):
            for weight in weights:
                weight.grad = weight.detach().sin()
            step()
            schedule.step()
            counts.append(fw.stats())
        return weights, counts

    got, counts = train(torch.compile(backend="fusewright"))
    assert counts[-1].kernel_runs > counts[-2].kernel_runs
    assert (counts[-1].traces, counts[-1].host_op_runs) == (
        counts[2].traces,
        counts[2].host_op_runs,
    )
    torch.testing.assert_close(got, train(lambda step: step)[0])


@pytest.mark.filterwarnings("ignore:This overload")
def test_a_changing_float_may_come_first_or_beside_lists_by_keyword():
    def update(x, y, rate):
        return torch.addcdiv(x, rate, x, y), torch._foreach_add([x], other=[y], alpha=rate)

    compiled, (x, y) = torch.compile(update, backend="fusewright"), torch.rand(2, 9) + 1
    for rate in (0.1, 0.2, 0.3):
        torch.testing.assert_close(compiled(x, y, rate), update(x, y, rate))
