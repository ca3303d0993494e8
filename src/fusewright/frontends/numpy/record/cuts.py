"""Basic indexing and its inverse, each as one op of a tape."""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.ir import TensorView, ops

Cut = ops.Window | ops.Size | None
"""What an index does to one axis: it keeps a window, picks a position, or keeps it all."""


def cut(x: TensorView, cuts: Sequence[Cut]) -> TensorView:
    windows: list[ops.Window | None] = []
    for axis, each in reversed(list(enumerate(cuts))):
        if each is None or isinstance(each, ops.Window):
            windows.insert(0, each)
        else:
            x = ops.squeeze(x, [axis]) if x.axes[axis].is_broadcast else ops.select(x, axis, each)
    return ops.slice_(x, windows) if any(windows) else x


def put(base: TensorView, x: TensorView, cuts: Sequence[Cut | TensorView]) -> TensorView:
    """`base`, with `x` in place of `cut(base, cuts)`.

    A position may be a tensor of no axes. Every position of its axis is then visited.
    """
    windows: list[ops.Window | None] = []
    picked: list[int] = []
    computed: dict[int, TensorView] = {}
    for axis, each in enumerate(cuts):
        if each is None or isinstance(each, ops.Window):
            windows.append(each)
            continue
        picked.append(axis)
        if isinstance(each, TensorView):
            computed[axis] = each
            windows.append(None)
        else:
            windows.append(None if base.axes[axis].is_broadcast else ops.Window(each, 1, 1))
    x, axes = ops.broadcast(x, picked), range(base.ndim)
    for axis, position in computed.items():
        count = ops.broadcast(ops.iota(base.fusion, base.shape[axis]), set(axes) - {axis})
        is_there = ops.elementwise("equal", count, ops.broadcast(position, axes))
        x = ops.elementwise("where", is_there, x, cut(base, windows))
    return ops.update_slice(base, windows, x) if any(windows) else x
