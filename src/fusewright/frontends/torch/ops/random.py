"""Dropout and random tensors, made inside kernels by Philox.

The key is a seed that each run draws from PyTorch's generator. The counter is the op's number in
the graph and the element's index in C order. So the numbers follow `torch.manual_seed`, and do not
depend on the layout, the schedule or the threads. They are not those that eager PyTorch draws.
"""

from __future__ import annotations

import math
from typing import Any

from fusewright.frontends.common.terms import Term, apply, as_term, forbid, limits_of, where
from fusewright.frontends.torch.lowering import Call, Decline
from fusewright.frontends.torch.ops.creation import check_options
from fusewright.frontends.torch.ops.registry import formula
from fusewright.ir import DType


def _bits(call: Call) -> Term:
    """64 random bits for each element of the result."""
    seed, stream = call.random_stream()
    grid = as_term(call, 0, DType.INT64).expand(call.shape)
    index = grid.flat_positions(grid.axes()).to(DType.UINT64)
    return apply("philox", Term(call, seed).to(DType.UINT64), index, stream)


def _fraction(bits: Term, dtype: DType) -> Any:
    """Uniform in [0, 1), with as many digits as `dtype` holds, so that none rounds up to 1."""
    if not dtype.is_float:
        raise Decline
    digits, width = 1 - int(math.log2(limits_of(dtype).eps)), dtype.working.bits
    whole = apply("right_shift", bits.to(DType(f"uint{width}")), width - digits)
    return whole.to(DType(f"int{width}")).to(dtype.working) * 2.0**-digits


def _happens(call: Call, chance: Any) -> Any:
    """True with this probability, to within 2^-32."""
    chance = as_term(call, chance, DType.FLOAT64)
    limit = (chance * 2.0**32).at_most(2.0**32 - 1).to(DType.INT64).to(DType.UINT32)
    return (_bits(call).to(DType.UINT32) < limit) | (chance >= 1)


def _probability(call: Call, p: Any) -> Term:
    chance = as_term(call, p, DType.FLOAT64)
    if not isinstance(p, int | float):
        forbid(~((chance >= 0) & (chance <= 1)))
    elif not 0 <= p <= 1:
        raise Decline
    return chance


@formula("native_dropout")
def _dropout(call: Call, x: Term, p: Any, is_training: bool | None) -> list[Any]:
    """The mask is a result, which the backward pass is given."""
    if is_training is False:
        return [x, True]
    share = 1 - _probability(call, p)
    kept = _happens(call, share)
    return [_dropout_backward(call, x, kept, where(share > 0, 1 / share, 0)), kept]


@formula("native_dropout_backward")
def _dropout_backward(call: Call, grad: Term, kept: Term, scale: Any) -> Any:
    """A product, as in ATen, so that a NaN is not dropped."""
    if not grad.dtype.is_float:
        raise Decline
    return grad.wide * where(kept.to(DType.BOOL), grad.wide.like(scale), 0)


@formula("bernoulli")
def _bernoulli(call: Call, *args: Any, **options: Any) -> Any:
    check_options(**options)
    return _happens(call, _probability(call, args[-1]))


@formula("rand.default rand_like.default")
def _rand(call: Call, model: Any, **options: Any) -> Any:
    check_options(**options)
    return _fraction(_bits(call), call.dtype)


@formula("uniform")
def _uniform(call: Call, x: Term, low: Any, high: Any, **options: Any) -> Term:
    if not (isinstance(low, int | float) and isinstance(high, int | float) and low <= high):
        raise Decline
    y = (_rand(call, x, **options) * (high - low) + low).to(call.dtype)
    return where(y >= high, low, y)  # It may have been rounded up.


@formula("randn.default randn_like.default")
def _randn(call: Call, model: Any, **options: Any) -> Any:
    """By the Box-Muller transform. Float32 takes its two fractions from one block."""
    check_options(**options)
    dtype, bits = call.dtype.working, _bits(call)
    more = _bits(call) if dtype is DType.FLOAT64 else apply("right_shift", bits, 32)
    radius = ((1 - _fraction(bits, dtype)).log() * -2).sqrt()
    return radius * apply("cos", _fraction(more, dtype) * math.tau)


@formula("normal_functional")
def _normal(call: Call, x: Term, mean: Any, deviation: Any, **options: Any) -> Any:
    if not isinstance(deviation, int | float) or deviation < 0:
        raise Decline
    return _randn(call, x, **options) * deviation + mean
