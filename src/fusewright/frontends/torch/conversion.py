"""Turns a graph of ATen ops into one fusion. The segmenter then cuts that into kernels.

An op with no lowering is a host op. Host ops keep their order, because each takes a token from the
one before: some are random, and some talk to other processes.

Kernels lay out their tensors as they like. But a tensor that ATen or the caller sees is stored as
eager would store it. A view of it is then just other strides on that memory, which the graph's
metadata gives. So for `mm(x, t(w))` nothing is lowered, and views that are returned share memory
as they do in eager.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from fusewright.frontends.torch.cuda import upload_number
from fusewright.frontends.torch.devices import Device
from fusewright.frontends.torch.lowering import Call, Decline, Result
from fusewright.frontends.torch.places import places_of
from fusewright.frontends.torch.sizes import (
    SYMBOL_TYPES,
    SYMBOLIC,
    Numbers,
    Sizes,
    Symbols,
    expression_of,
    is_plain,
)
from fusewright.frontends.torch.updates import (
    IN_PLACE,
    ArgumentUpdates,
    Facts,
    changed_in_aten,
    in_place_inside,
    is_view,
    may_alias,
)
from fusewright.frontends.torch.values import (
    DTYPES,
    AtenCall,
    Geometry,
    Operand,
    Value,
    leaves,
    map_leaves,
)
from fusewright.frontends.torch.weights import Packer
from fusewright.ir import DType, Fusion, HostOp, Layout, Scalar, TensorView, ops
from fusewright.ir.core.exprs import Check

aten = torch.ops.aten

_OPAQUE = Geometry(DType.BOOL, (), (), 0)  # What the IR takes an opaque value for.
# These stand for a write into a window, and their results keep its strides.
_KEEP_GAPS = aten.copy.default, aten.slice_scatter.default, aten.select_scatter.default


class Conversion:
    """The fusion of a graph, for all calls whose sizes are like these `numbers`.

    With a `packer`, the graph's arguments are followed by the panels of its weights.
    """

    def __init__(
        self,
        module: GraphModule,
        symbols: Symbols,
        numbers: Numbers,
        device: Device,
        packer: Packer | None = None,
    ) -> None:
        self.fusion = Fusion()
        self.fusion.runs_numpy = False
        self.inputs: list[Value] = []
        """One for each of the fusion's: the graph's arguments, and then its `constants`."""
        self.constants: list[torch.Tensor] = []
        self.returned: Any = None
        """What the graph returns. An `Operand` counts the fusion's inputs and then its outputs."""
        self.checked: list[Node] = []
        """The nodes for which a kernel can fail."""
        self.is_forward = any(x.name.startswith("primals") for x in module.graph.nodes)
        """Whether some of what it returns may be saved for a backward pass."""
        self._module, self._symbols, self._numbers, self._device = module, symbols, numbers, device
        self.sizes = Sizes(self.fusion, symbols, numbers)
        self._values: dict[Node, Any] = {}
        self._layouts: dict[Geometry, Layout] = {}
        self._owners: dict[TensorView, Value] = {}
        self._token: list[TensorView] = []
        self._uploads: dict[Node, Value] = {}
        self._seed: TensorView | None = None
        self._streams = itertools.count()
        self._changed_in_aten = changed_in_aten(module, self._geometry)
        facts = Facts(lambda x: self._geometry(x.meta.get("val")), self._count, self._are_alike)
        self._updates = ArgumentUpdates(module, facts)
        for node in module.graph.find_nodes(op="placeholder"):
            self._values[node] = self._placeholder(node)
        self._packed = self._add_panels(packer) if packer else {}
        for node in (x for x in module.graph.nodes if x.op != "placeholder"):
            self.fusion.places = places_of(node.meta.get("stack_trace") or "")
            self._values[node] = getattr(self, f"_{node.op}")(node)

    def example(self) -> list[Any]:
        """What the planner needs of the fusion's arguments."""
        hollow = functools.cache(lambda geometry: geometry.hollow(self._numbers))
        known: dict[Any, Any] = {x.held: hollow(x.geometry or _OPAQUE) for x in self.inputs}
        known |= self.fusion.shapes.examples
        return [known[argument] for argument in self.fusion.arguments]

    # The kinds of node.

    def _placeholder(self, node: Node) -> Any:
        example = node.meta.get("val")
        is_opaque = node in self._changed_in_aten
        value = self._input(None if is_opaque else self._geometry(example))
        return example if self._is_known(example) else value

    def _get_attr(self, node: Node) -> Any:
        attribute = operator.attrgetter(node.target)(self._module)
        if not isinstance(attribute, torch.Tensor):
            return attribute
        self.constants.append(attribute)
        return self._input(self._geometry(attribute))

    def _call_function(self, node: Node) -> Any:
        args, kwargs = map_leaves(self._value_of, (node.args, node.kwargs))
        example = node.meta.get("val")
        if node.target is operator.getitem and isinstance(args[0], list | tuple):
            return args[0][args[1]]
        if self._is_known(example):
            return example
        if isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable:
            self._uploads.clear()
        if node in self._updates.left_out:
            return args[0]
        if node.target is aten.copy_.default and args[0].geometry:
            return self._write(*args[:2])

        def new_value(x: Any) -> Value | None:
            if x is None and "val" in node.meta:
                return None
            return Value(None if node in self._changed_in_aten else self._geometry(x))

        results = map_leaves(new_value, example)
        values = [x for x in leaves(results) if x]
        if is_view(node.target) and all(_can_view(args[0], x) for x in values):
            for value in values:
                value.base = args[0].base or args[0]
                value.make = functools.partial(self._lower, node, args, kwargs, results)
        elif inner := self._updates.innermost.get(node):
            (view, *others), options = map_leaves(self._value_of, (inner.args, inner.kwargs))
            self._update(node, in_place_inside(inner), [args[0], view], others, options, results)
            self.fusion.add_output(results.held)  # So that no other output becomes the argument.
        elif (
            node in self._packed
            and self._lower(node, [*args[:-1], self._packed[node]], kwargs, results)
        ) or (not may_alias(node.target) and self._lower(node, *self._on_device(node), results)):
            pass
        elif node.target in IN_PLACE and self._are_alike(node, node.args[0]):
            # The kernel that makes the operand stores this copy, and so ATen need not make one.
            copy = Value(results.geometry, tensor=ops.segment_boundary(self._read(args[0])))
            self._update(node, IN_PLACE[node.target], [copy], args[1:], kwargs, results)
        else:
            self._run_in_aten(node.target, args, kwargs, results)
        return results

    def _output(self, node: Node) -> None:
        fusion = self.fusion
        positions: dict[Value, int] = {value: at for at, value in enumerate(self.inputs)}

        def operand(value: Any) -> Any:
            if not isinstance(value, Value):
                return value
            if (base := value.base or value) not in positions:
                positions[base] = len(self.inputs) + len(fusion.outputs)
                held = self._hold(base, is_alone=True)
                fusion.add_output(held, held.memory_order)
            return self._operand(positions[base], value)

        self.returned = map_leaves(operand, map_leaves(self._value_of, node.args[0]))

    # Values.

    def _value_of(self, argument: Any) -> Any:
        return self._values[argument] if isinstance(argument, Node) else argument

    def _on_device(self, node: Node) -> tuple[Any, Any]:
        """The op's arguments for a kernel. An op on a GPU may take a CPU tensor with no axes."""
        device = self._device.device
        has_kernel = node.target in self._device.lowerings and any(
            isinstance(x, torch.Tensor) and x.device == device for x in leaves(node.meta.get("val"))
        )

        def operand(x: Any) -> Any:
            example = x.meta.get("val") if isinstance(x, Node) else None
            if not (has_kernel and _is_cpu_number(example, device)):
                return self._value_of(x)
            if x not in self._uploads:
                self._uploads[x] = Value(Geometry(DTYPES[x.meta["val"].dtype], (), (), 0))
                self._run_in_aten(upload_number, [device, self._values[x]], {}, self._uploads[x])
            return self._uploads[x]

        return map_leaves(operand, node.args), map_leaves(operand, node.kwargs)

    def _is_known(self, example: Any) -> bool:
        return isinstance(example, SYMBOLIC) and self._symbols.are_known(expression_of(example))

    def _geometry(self, example: Any) -> Geometry | None:
        """None for anything but a plain tensor that has elements, and that kernels can read."""
        if (
            not is_plain(example)
            or example.dtype not in DTYPES
            or example.device != self._device.device
            or example.is_neg()
            or example._is_zerotensor()
        ):
            return None
        geometry = Geometry.of(example)
        if not self._symbols.are_known(*geometry.shape, *geometry.strides):
            return None
        return None if 0 in self._shape(geometry) else geometry

    def _shape(self, geometry: Geometry) -> tuple[Scalar | int, ...]:
        return tuple(map(self.sizes.size, geometry.shape))

    def _layout(self, geometry: Geometry) -> Layout:
        if (geometry := geometry._replace(offset=0)) not in self._layouts:
            self._layouts[geometry] = layout = Layout.of(geometry.hollow(self._numbers))
            dense: Any = 1
            for at, is_contiguous in zip(layout.order[::-1], layout.contiguous[::-1], strict=True):
                if is_contiguous and geometry.strides[at] != dense:  # So it may be by chance.
                    self.fusion.shapes.are_equal(
                        *map(self.sizes.integer, (geometry.strides[at], dense))
                    )
                dense = geometry.strides[at] * geometry.shape[at]
        return self._layouts[geometry]

    def _order(self, geometry: Geometry | None) -> tuple[int, ...] | None:
        """The order of all the axes in memory, if the elements lie there with no gap or repeat."""
        if geometry is None or not all((layout := self._layout(geometry)).contiguous):
            return None
        return (*(at for at, one in enumerate(layout.unit) if one), *layout.order)

    def _count(self, node: Node) -> Scalar:
        geometry = self._geometry(node.meta["val"])
        shape = self._shape(geometry) if geometry else (0,)
        return functools.reduce(operator.mul, shape, self.fusion.size(1))

    def _are_alike(self, *nodes: Node) -> bool:
        """Whether they have one dense layout, and are not opaque."""
        one, other = (self._geometry(x.meta.get("val")) for x in nodes)
        if not (one and other) or self._changed_in_aten.intersection(nodes):
            return False
        return self._order(one) is not None and self._layout(one) == self._layout(other)

    def _input(self, geometry: Geometry | None) -> Value:
        form = geometry or _OPAQUE
        held = self.fusion.add_tensor_input(form.dtype, self._layout(form), self._shape(form))
        for axis, stride in zip(held.axes, form.strides, strict=True):
            if axis in held.strides:
                held.strides[axis] = self.sizes.integer(stride)
        self.inputs.append(value := Value(geometry, held, held if geometry else None))
        self._owners[held] = value
        return value

    def _add_panels(self, packer: Packer) -> dict[Node, Value]:
        """The right operand of each product, as a view of a new input."""
        values = {}
        for weight in packer.weights:
            count, depth, width = weight.shape
            panels = self._input(
                Geometry(DType.FLOAT32, weight.shape, (depth * width, width, 1), 0)
            )
            shape = depth, count * width
            plan = ops.plan_reshape((depth, count, width), shape)
            matrix = ops.reshape(ops.permute(self._read(panels), [1, 0, 2]), *plan)
            values[weight] = Value(Geometry(DType.FLOAT32, shape, (shape[1], 1), 0), tensor=matrix)
        return {node: values[weight] for node, weight in packer.products.items()}

    def _read(self, value: Value) -> TensorView:
        """The value's elements. What cannot be lowered or read in place is copied by ATen."""
        if value.geometry is None:
            raise Decline
        chain = [value]  # A chain of views can be deeper than Python's stack.
        while not chain[-1].tensor and isinstance(make := chain[-1].make, functools.partial):
            chain.append(make.args[1][0])
        for each in reversed(chain):
            if not each.tensor and not (each.make and each.make()):
                copy = _dense(each)
                options = {"memory_format": torch.contiguous_format}
                self._run_in_aten(aten.clone.default, [each], options, copy)
                each.tensor = copy.tensor
        assert value.tensor
        return value.tensor

    def _hold(self, value: Value, is_alone: bool = False) -> TensorView:
        """A stored tensor with eager's layout. Equal values share one, unless one `is_alone`."""
        if value.remake:
            value.remake()
            value.remake = None
        if value.held and (not is_alone or self._owners[value.held] is value):
            return value.held
        tensor, order = value.tensor, self._order(value.geometry)
        assert tensor and value.geometry and order is not None
        is_taken = tensor in self._owners
        if is_taken and not is_alone and tensor.layout == self._layout(value.geometry):
            value.held = tensor
            return tensor
        if is_taken or len(tensor.family) > 1:
            tensor = ops.segment_boundary(tensor)  # A copy that no pass removes.
        tensor.set_allocation_domain(tensor.axes[at] for at in order)
        value.held, self._owners[tensor] = tensor, value
        return tensor

    def _operand(self, position: int, value: Value) -> Operand:
        base = value.base or value
        if not (value.geometry and base.geometry and base.held):
            return Operand(position, None, False)
        is_view = base is not value or self._owners[base.held] is not base
        is_ours = base.held.op and not isinstance(base.held.op, HostOp)
        geometry = value.geometry._replace(offset=value.geometry.offset - base.geometry.offset)
        return Operand(position, geometry if is_view or is_ours else None, is_view)

    # Ops.

    def _lower(self, node: Node, args: Any, kwargs: Any, results: Any) -> bool:
        """Whether the op has a lowering that takes these arguments. If so, it is applied."""
        lowering = self._device.lowerings.get(node.target)
        values = leaves(results)
        if not lowering or not all(x.geometry for x in leaves((args, kwargs)) if type(x) is Value):
            return False
        has_gaps = False
        for at, value in enumerate(values):
            if value and not value.base and self._order(value.geometry) is None:
                if value is results and value.geometry and node.target in _KEEP_GAPS:
                    has_gaps = True
                    continue
                if value is results or any(_takes_item(user, at) for user in node.users):
                    return False
                values[at] = None

        def operand(x: Any) -> Any:
            if isinstance(x, torch.SymInt) and isinstance(number := expression_of(x), int):
                return number
            if isinstance(x, SYMBOLIC):
                return self.sizes.scalar(expression_of(x), SYMBOL_TYPES[type(x)])
            return self._read(x) if isinstance(x, Value) else x

        given = args, kwargs
        args, kwargs = map_leaves(operand, _with_defaults(node.target, *given))
        expected = [x and Result(x.geometry.dtype, self._shape(x.geometry)) for x in values]
        call = Call(self.fusion, node, expected, self._random_stream, self._device.is_gpu)
        effects = len(self.fusion.effects)
        try:
            tensors = leaves(lowering(call, *args, **kwargs))
        except Decline:
            del self.fusion.effects[effects:]
            return False
        if any(isinstance(x.op, Check) for x in self.fusion.effects[effects:]):
            if self._device.device.type == "cuda" and _is_checked_on_the_host(node):
                del self.fusion.effects[effects:]
                return False
            self.checked.append(node)
        for value, tensor, result in zip(values, tensors, expected, strict=True):
            if result:
                units = tuple(size == 1 for size in result.shape)
                found = tensor.dtype, tensor.layout.unit
                assert found == (result.dtype, units), f"{node.target} gave {tensor}, not {result}"
                value.tensor = tensor
        if has_gaps:
            results.remake = functools.partial(self._run_in_aten, node.target, *given, results)
        return True

    def _update(
        self, node: Node, change: Any, changed: list[Value], args: Any, kwargs: Any, result: Value
    ) -> None:
        """Have ATen make the result of some views of one tensor, which nothing reads afterwards."""
        x = changed[0].base or changed[0]

        def apart(y: Any) -> Any:
            """A clone of `x` is held in the same memory, unless it is copied here."""
            if type(y) is not Value or not y.geometry:
                return y
            y = _dense(y) if y.remake else y
            if self._hold(y.base or y) is not x.held:
                return y
            return Value(_dense(y).geometry, tensor=ops.segment_boundary(self._read(y)))

        args = map_leaves(apart, args)
        self._run_in_aten(node.target, [*changed, *args], kwargs, result, change)

    def _run_in_aten(
        self, target: Any, args: Any, kwargs: Any, results: Any, function: Any = None
    ) -> None:
        positions: dict[TensorView, int] = {}
        is_aliased = may_alias(target)

        def operand(value: Any) -> Any:
            if not isinstance(value, Value):
                return value
            held = self._hold(value.base or value, is_alone=is_aliased)
            return self._operand(positions.setdefault(held, len(positions)), value)

        call = AtenCall(
            function or target, map_leaves(operand, args), map_leaves(operand, kwargs), results
        )
        values = [x for x in leaves(results) if x]
        # A kernel may update an input in place, so it never reads another name for that memory.
        orders = [None if is_aliased else self._order(x.geometry) for x in values]
        pairs = zip(values, orders, strict=True)
        forms = [(order is not None and x.geometry) or _OPAQUE for x, order in pairs]
        shapes = [(form.dtype, self._shape(form)) for form in (*forms, _OPAQUE)]
        operands = [*positions, *self._token]
        *outputs, token = ops.host_call(self.fusion, _name_of(target), call, operands, shapes)
        self._token = [token]
        for value, order, output in zip(values, orders, outputs, strict=True):
            value.held, self._owners[output] = output, value
            if order is not None:
                output.set_allocation_domain(output.axes[at] for at in order)
                value.tensor = output

    def _write(self, target: Value, source: Value) -> Value:
        assert target.held
        tensor = ops.cast(self._read(source), target.held.dtype)
        tensor = ops.broadcast(tensor, range(target.held.ndim - tensor.ndim))
        self.fusion.add_write(target.held, tensor)
        return target

    def _random_stream(self) -> tuple[TensorView, int]:
        if self._seed is None:
            seed = Value(Geometry(DType.INT64, (), (), 0))
            options = {"device": self._device.device}
            self._run_in_aten(aten.randint.low, [-(2**63), 2**63 - 1, []], options, seed)
            self._seed = seed.tensor
        assert self._seed
        return self._seed, next(self._streams)


def _can_view(source: Any, view: Value) -> bool:
    """Whether `view` is just other strides on the memory of `source`."""
    if not (isinstance(source, Value) and source.geometry and view.geometry):
        return False
    moved = view.geometry.offset - source.geometry.offset
    is_known = isinstance(moved, int) or not any(x.name[0] == "u" for x in moved.free_symbols)
    return is_known and source.geometry.dtype is view.geometry.dtype


def _is_cpu_number(example: Any, device: torch.device) -> bool:
    """Whether it is a tensor with no axes that kernels could read, were it on their `device`."""
    is_elsewhere = is_plain(example) and example.is_cpu and device.type != "cpu"
    return is_elsewhere and example.ndim == 0 and example.dtype in DTYPES


def _takes_item(user: Node, position: int) -> bool:
    return user.target is not operator.getitem or (user.args[1] == position and bool(user.users))


def _with_defaults(target: Any, args: Sequence[Any], kwargs: Any) -> tuple[list[Any], Any]:
    """Every argument of the schema: by position, unless it can only be given by keyword."""
    rest = target._schema.arguments[len(args) :]
    named = {x.name: kwargs.get(x.name, x.default_value) for x in rest}
    return [*args, *(named.pop(x.name) for x in rest if not x.kwarg_only)], named


def _dense(value: Value) -> Value:
    """The same elements, in C order."""
    assert value.geometry
    shape = value.geometry.shape
    strides = tuple(itertools.accumulate(shape[:0:-1], operator.mul, initial=1))[::-1]
    return Value(value.geometry._replace(strides=strides[: len(shape)]), tensor=value.tensor)


def _name_of(target: Any) -> str:
    is_overload = isinstance(target, torch._ops.OpOverload)
    return str(target.overloadpacket if is_overload else target.__name__)


def _is_checked_on_the_host(node: Node) -> bool:
    """Eager then raises or has nothing to do, where a failed check would end the CUDA context."""
    return any(
        isinstance(x, torch.SymFloat)
        or (isinstance(x, torch.Tensor) and any(type(n) is int and n == 0 for n in x.shape))
        for x in (source.meta["val"] for source in node.all_input_nodes)
    )
