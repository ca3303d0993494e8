"""Pickles FX graphs with what a conversion reads of their nodes, for PyTorch's own files.

A graph's default pickle is its code, which is traced again and has no metadata. PyTorch's
`GraphPickler` rebuilds each view's base and takes no symbolic float. Here a tensor is only its
form, and all tensors of one form become one fake tensor, so a model's graph loads in milliseconds.
"""

from __future__ import annotations

import importlib
import io
import operator
import pickle
import sys
from collections.abc import Mapping
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx import Graph, GraphModule, Node
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.fx.experimental.sym_node import _NO_HINT, SymNode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import _disable_current_modes

from fusewright.frontends.torch.sizes import SYMBOLIC, Expression, expression_of, is_plain
from fusewright.runtime.interrupts import is_interrupt

_METADATA = "val", "desc", "stack_trace"
_FACTS = "var_to_range", "backed_var_to_val", "size_like", "divisible"
"""What a shape environment knows of its symbols."""
_NO_SYMBOLS = ShapeEnv()


def dumps(value: Any) -> bytes:
    """Raises `PicklingError` if it holds such as a sparse example or a local function."""
    file = io.BytesIO()
    try:
        with _disable_current_modes():
            _Pickler(file).dump(value)
    except Exception as error:
        if is_interrupt(error):
            raise
        raise pickle.PicklingError(str(error)) from error
    return file.getvalue()


def loads(content: bytes) -> Any:
    """Its symbols get a shape environment of their own, which Dynamo's guards never see."""
    with _disable_current_modes():
        return pickle.loads(content)


class _Form(NamedTuple):
    dtype: torch.dtype
    device: torch.device
    shape: tuple[Expression, ...]
    strides: tuple[Expression, ...]
    offset: Expression
    is_negated: bool
    is_conjugated: bool
    is_parameter: bool
    requires_grad: bool


class _Examples:
    """Makes the values in the nodes' metadata, each once."""

    def __init__(self, facts: Mapping[str, Any]) -> None:
        self._shapes = ShapeEnv()
        for name, fact in facts.items():
            setattr(self._shapes, name, fact)
        self._mode = FakeTensorMode(shape_env=self._shapes)
        self._tensors: dict[_Form, FakeTensor] = {}

    def number(self, kind: Any, python_type: type, expression: Expression) -> Any:
        value = expression.xreplace(self._shapes.backed_var_to_val)
        is_known = not getattr(value, "free_symbols", ())
        hint = python_type(value) if is_known else _NO_HINT
        return kind(SymNode(expression, self._shapes, python_type, hint))

    def tensor(self, form: _Form) -> FakeTensor:
        if form not in self._tensors:
            sizes = [[*map(self._size, sizes)] for sizes in (form.shape, form.strides)]
            with self._shapes.suppress_guards():
                empty = torch.empty(0, dtype=form.dtype, device="meta")
                hollow = empty.as_strided(*sizes, self._size(form.offset))
                torch._C._set_neg(hollow, form.is_negated)
                torch._C._set_conj(hollow, form.is_conjugated)
                fake = FakeTensor(
                    self._mode, hollow.requires_grad_(form.requires_grad), form.device
                )
            fake._is_param = form.is_parameter
            self._tensors[form] = fake
        return self._tensors[form]

    def _size(self, size: Expression) -> Any:
        return size if isinstance(size, int) else self.number(torch.SymInt, int, size)


class _Pickler(pickle.Pickler):
    def reducer_override(self, x: Any) -> Any:
        if isinstance(x, GraphModule):
            # In order, so that a node's operands come before it and nothing recurses on depth.
            nodes = [*x.graph.nodes]
            names = (node.target for node in nodes if node.op in ("get_attr", "call_module"))
            return _module, ({name: operator.attrgetter(name)(x) for name in names}, x.graph, nodes)
        if isinstance(x, Graph):
            return Graph, ()
        if isinstance(x, Node):
            meta = {key: x.meta[key] for key in _METADATA if key in x.meta}
            return _node, (x.graph, x.op, x.target, x.args, x.kwargs, x.name, meta)
        if isinstance(x, ShapeEnv):
            return _Examples, ({name: getattr(x, name) for name in _FACTS},)
        if isinstance(x, SYMBOLIC):
            return _Examples.number, (x.node.shape_env, type(x), x.node.pytype, x.node.expr)
        if isinstance(x, FakeTensor):
            return _Examples.tensor, (x.fake_mode.shape_env or _NO_SYMBOLS, _form_of(x))
        if isinstance(x, OpOverload | OpOverloadPacket):
            return _attribute, ("torch", f"ops.{x}")
        if isinstance(x, HigherOrderOperator):
            return _attribute, ("torch", f"ops.higher_order.{x.name()}")
        if isinstance(x, FunctionType) and _is_renamed(x):
            return _attribute, (x.__module__, x.__name__)
        return NotImplemented


def _is_renamed(function: FunctionType) -> bool:
    """PyTorch makes `max_pool2d` and its like inside a function, and then names them."""
    named = getattr(sys.modules.get(function.__module__), function.__name__, None)
    return named is function and function.__name__ != function.__qualname__


def _form_of(x: FakeTensor) -> _Form:
    if not is_plain(x) or x.is_quantized or x._is_zerotensor():
        raise pickle.PicklingError("one of its tensors is sparse, nested, quantized or all zeros")
    shape, strides = (tuple(map(expression_of, sizes)) for sizes in (x.shape, x.stride()))
    flags = x.is_neg(), x.is_conj(), isinstance(x, torch.nn.Parameter), x.requires_grad
    return _Form(x.dtype, x.device, shape, strides, expression_of(x.storage_offset()), *flags)


def _module(attributes: dict[str, Any], graph: Graph, _: list[Node]) -> GraphModule:
    return _LazyGraphModule(attributes, graph)  # Most graphs never run as Python code.


def _node(graph: Graph, *fields: Any) -> Node:
    node = graph.create_node(*fields[:-1])
    node.meta = fields[-1]
    return node


def _attribute(module: str, path: str) -> Any:
    return operator.attrgetter(path)(importlib.import_module(module))
