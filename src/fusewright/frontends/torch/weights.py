"""Keeps packed copies of a graph's weights, for as long as those provably stay as they were.

A product with a few rows spends its time on reading the weights. That goes fastest if they lie in
*panels*: `[columns // width, depth, width]`, the order in which a register tile takes them. With
one row or many, the weights are read as fast where they are, so such calls use no copies.
"""

from __future__ import annotations

import functools
import math
import threading
import weakref
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node

from fusewright.frontends.torch.devices import CPU
from fusewright.frontends.torch.sizes import Expression, Symbols, expression_of, is_plain
from fusewright.ir.products import PANEL_VECTORS
from fusewright.runtime import stats
from fusewright.runtime.arrays import on_lower_limit, pool_limit
from fusewright.runtime.native import after_fork
from fusewright.runtime.pages import Watch, can_watch
from fusewright.targets import host_target

aten = torch.ops.aten

_MIN_TURNED_ROWS, _MAX_ROWS = 9, 48
_MIN_ELEMENTS, _MIN_DEPTH = 2**16, 128
_REPAYING_USES, _FREE_REPACKS = 16, 2


class Weight(NamedTuple):
    """The right operand of some products. It is an argument of the graph, or its transpose."""

    position: int
    is_transposed: bool
    shape: tuple[int, int, int]
    """Of its panels."""


@dataclass(frozen=True, eq=False, slots=True, weakref_slot=True)
class _Copy:
    panels: torch.Tensor
    watch: Watch
    storage: weakref.ref[torch.UntypedStorage]
    """Its death removes this copy."""


_copies: dict[Hashable, _Copy] = {}
"""By where the weight lies and how it is packed, so that all graphs share them."""
_lock = threading.RLock()


class Packer:
    """For an inference graph on a CPU. It packs all of its `weights`, or none."""

    def __init__(self, module: GraphModule, symbols: Symbols) -> None:
        by_rows: dict[Expression, dict[Node, Weight]] = defaultdict(dict)
        inputs = module.graph.find_nodes(op="placeholder")
        positions = {node: at for at, node in enumerate(inputs)}
        for target in aten.mm.default, aten.addmm.default:
            for node in module.graph.find_nodes(op="call_function", target=target):
                if weight := _weight_of(node.args[-1], positions):
                    by_rows[expression_of(node.meta["val"].shape[0])][node] = weight
        known = [rows for rows in by_rows if symbols.are_known(rows)]
        rows = max(known, key=lambda each: len(by_rows[each]), default=0)
        self.products = by_rows[rows]
        """The nodes that read panels in place of their last argument."""
        self.weights = list(dict.fromkeys(self.products.values()))
        self._rows, self._paying = symbols.formula(rows), _paying_rows(self.weights)
        self._nbytes = sum(4 * math.prod(weight.shape) for weight in self.weights)
        self._made: weakref.WeakSet[_Copy] = weakref.WeakSet()
        self._pack_count = self._use_count = 0
        self._has_stopped = not self.weights

    def pays(self, sizes: Sequence[int]) -> bool:
        return not self._has_stopped and self._rows(*sizes) in self._paying

    def panels(self, arguments: Sequence[Any]) -> list[torch.Tensor] | None:
        """Those of each weight, as it is now. None if the graph has to read its weights instead."""
        with _lock:
            found, missing = [], {}
            for position, is_transposed, shape in self.weights:
                x = arguments[position]
                key = x.data_ptr(), x.stride(), is_transposed, shape
                if (copy := _copies.get(key)) and copy.watch.is_unchanged():
                    found.append(copy.panels)
                else:
                    _copies.pop(key, None)
                    missing[len(found)] = key
                    found.append(x)
            del copy
            self._use_count += len(found) - len(missing)
            if self._nbytes > pool_limit() // 2:
                return self._stop("they would take more than half of the pool's limit")
            if missing and (reason := self._obstacle([found[at] for at in missing])):
                return self._stop(reason)
            for at, key in missing.items():
                copy = _copies.get(key) or _pack(key, found[at], self.weights[at])
                self._made.add(copy)
                self._pack_count += 1
                found[at] = copy.panels
            return found

    def _obstacle(self, tensors: list[torch.Tensor]) -> str | None:
        lost = self._pack_count - len(self._made)
        held = len(self._made) + len(tensors)
        if lost > _FREE_REPACKS * held + self._use_count // _REPAYING_USES:
            return "they keep changing"
        if not all(type(x) is torch.nn.Parameter and x.is_contiguous() for x in tensors):
            return "some are not contiguous parameters"
        others = [copy.panels for copy in _copies.copy().values()]
        if sum(x.nbytes for x in (*others, *tensors)) > pool_limit() // 2:
            return "with other graphs', they would take more than half of the pool's limit"
        if any(x.is_pinned() for x in tensors) or not can_watch([*map(_span, tensors)]):
            return "a change of them might go unseen, as in a mapped file or in shared memory"
        return None

    def _stop(self, reason: str) -> list[torch.Tensor] | None:
        if log := stats.logger():
            log.info("a PyTorch graph reads its weights in place, and packs none: %s", reason)
        self._has_stopped = True
        for key, copy in _copies.copy().items():
            if copy in self._made:
                _copies.pop(key, None)
        return None


def _weight_of(operand: Any, positions: dict[Node, int]) -> Weight | None:
    is_transposed = operand.target is aten.t.default
    argument, example = operand.args[0] if is_transposed else operand, operand.meta.get("val")
    if argument not in positions or not is_plain(example) or example.dtype is not torch.float32:
        return None
    depth, columns = map(expression_of, example.shape)
    if type(depth) is not int or type(columns) is not int or not example.is_cpu:
        return None
    lanes = host_target().vector_bytes // 4
    width = next((n * lanes for n in PANEL_VECTORS if not columns % (n * lanes)), columns)
    is_large = depth * columns >= _MIN_ELEMENTS and depth >= _MIN_DEPTH
    shape = columns // width, depth, width
    return Weight(positions[argument], is_transposed, shape) if is_large and shape[0] > 1 else None


def _paying_rows(weights: list[Weight]) -> range:
    """A `Linear`'s weights stream as well in place, but its rows are then padded to vectors."""
    target, deepest = host_target(), max((weight.shape[1] for weight in weights), default=1)
    lanes, most = target.vector_bytes // 4, min(target.caches.second // 8 // deepest, _MAX_ROWS)
    if any(weight.is_transposed for weight in weights):
        return range(max(lanes + 1, _MIN_TURNED_ROWS), min(lanes * 3 // 2, most) + 1)
    return range(2, most + 1)


def _span(x: torch.Tensor) -> tuple[int, int]:
    return x.data_ptr(), x.data_ptr() + x.nbytes


def _pack(key: Hashable, x: torch.Tensor, weight: Weight) -> _Copy:
    watch = Watch(*_span(x))  # It comes first, so that a store in the meantime is seen.
    count, depth, width = weight.shape
    matrix = x.detach().t() if weight.is_transposed else x.detach()
    panels = CPU.allocator(x.dtype, x.nbytes)(weight.shape, (depth * width, width, 1))
    panels.copy_(matrix.unflatten(1, (count, width)).transpose(0, 1))
    storage = weakref.ref(x.untyped_storage(), functools.partial(_copies.pop, key))
    copy = _copies[key] = _Copy(panels, watch, storage)
    return copy


def _unlock() -> None:
    """The thread that had the lock is not in a forked child, and no watch goes on there."""
    global _lock
    _lock = threading.RLock()
    _copies.clear()


after_fork(_unlock)
on_lower_limit.append(_copies.clear)
