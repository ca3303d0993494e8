"""The `_foreach_` ops that optimizers use: the plain op's formula, for each tensor of a list."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from fusewright.frontends.torch.lowering import Call
from fusewright.frontends.torch.ops import creation, elementwise, reductions, views  # noqa: F401
from fusewright.frontends.torch.ops.registry import FORMULAS, formula

_SAME_NAMES = """abs acos add asin atan ceil clamp_max clamp_min clone copy cos cosh erf erfc exp
expm1 floor frac lerp lgamma log log10 log1p log2 maximum minimum mul neg pow reciprocal round
rsqrt sigmoid sign sin sinh sqrt sub tan tanh trunc zero"""
_PLAIN = {name: FORMULAS[name] for name in _SAME_NAMES.split()} | {
    "div": FORMULAS["div.Tensor"],
    "max": FORMULAS["max.default"],
    "norm": lambda call, x, order, dtype: FORMULAS["linalg_vector_norm"](
        call, x, order, dtype=dtype
    ),
    **{
        f"{name}.{overload}": FORMULAS[name]
        for name in ("addcmul", "addcdiv")
        for overload in ("Scalar", "ScalarList")
    },
}


def _for_each(plain: Callable[..., Any]) -> Callable[..., list[Any]]:
    def lowering(call: Call, *args: Any, **options: Any) -> list[Any]:
        return [
            plain(
                dataclasses.replace(call, results=[result]),
                *(x[at] if isinstance(x, list) else x for x in args),
                **options,
            )
            for at, result in enumerate(call.results)
        ]

    return lowering


for _name, _plain in _PLAIN.items():
    formula(f"_foreach_{_name}")(_for_each(_plain))
