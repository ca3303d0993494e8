"""Which array each stored tensor lives in. Every array has a numbered *slot*.

A fusion is pure, so each tensor could have a new array. Two things spare the copies that this
would cost. An update takes over the array of its base, if nothing reads the base afterwards. And
a kernel stores a value straight at its *destination*, the window or the view of an input that it
would be copied to, if nothing reads what lay there before.

No input is changed until all that can fail has run, so a failed call leaves them as they were.
That includes all that runs in Python, which a signal's handler can interrupt. It does not include
the allocation of an array, which can fail between two stores in NumPy too.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import cast

from fusewright.analysis.storage import stored_results
from fusewright.analysis.windows import are_apart, window_in
from fusewright.compile.planning.overlaps import only_updates, reads_apart
from fusewright.ir import Fusion, HostOp, Scatter, TensorOp, TensorView
from fusewright.ir.core.exprs import Assign, HostCall, IndexedStore, MaskedCopy
from fusewright.ir.core.fusion import Reach, Write
from fusewright.ir.queries.kinds import viewed
from fusewright.segment import Segment, may_stop_at, reads_of


class Placement:
    def __init__(
        self, fusion: Fusion, steps: Sequence[Segment | HostOp], is_on_host: bool = True
    ) -> None:
        self.slots = {tensor: slot for slot, tensor in enumerate(fusion.inputs)}
        self.destinations: dict[TensorView, Assign | Write] = {}
        self.fusion, self.steps = fusion, steps
        self._made = dict.fromkeys(fusion.inputs, -1)
        self._readers: dict[TensorView, list[int]] = {}
        for at, step in enumerate(steps):
            self._made.update(dict.fromkeys(outputs_of(step), at))
            for tensor in dict.fromkeys(reads_of(step)):
                self._readers.setdefault(tensor, []).append(at)
        self._results = set(stored_results(fusion))
        self._last_risk = max((at for at, x in enumerate(steps) if may_stop_at(x)), default=-1)
        self._targets = Counter(viewed(destination)[0] for destination, _, _ in fusion.writes)
        self._values = Counter(value for _, value, _ in fusion.writes)
        self._replaced = {
            self.slots[to]: value for to, value, _ in fusion.writes if self._targets[to] == 1
        }
        """For the slot of each input that one write replaces, the value."""
        self._pieced: set[int] = set()

        for at, step in enumerate(steps):
            for tensor in outputs_of(step):
                self.slots[tensor] = len(self.slots)
            if isinstance(step, Assign):
                self._place_assign(step, at)
            elif isinstance(step, HostOp) and is_on_host:
                for index, position in step.reuses.items():
                    self._reuse_buffer(step, [step], at, position, index)
            elif isinstance(step, Segment):
                for op in scatters_of(step):
                    self._reuse_buffer(op, step.ops, at, 0, 0)
        self._place_writes()

    def stores_into_inputs(self) -> dict[int, int]:
        """For each input that some step stores into, by its slot, the position of the first."""
        firsts: dict[int, int] = {}
        for at, step in enumerate(self.steps):
            for tensor in outputs_of(step):
                if to := self.destinations.get(tensor):
                    tensor = to.output if isinstance(to, Assign) else viewed(to.destination)[0]
                if (slot := self.slots[tensor]) < len(self.fusion.inputs):
                    firsts.setdefault(slot, at)
        return firsts

    def is_in_place(self, write: Write) -> bool:
        """Whether the steps themselves leave the value at its destination."""
        target = viewed(write.destination)[0]
        return write.value in self.destinations or self.slots.get(write.value) == self.slots[target]

    def _place_assign(self, op: Assign, at: int) -> None:
        value, base = op.source, op.inputs[1]
        made = self._made[value]
        is_free = made >= 0 and isinstance(self.steps[made], Segment) and _can_go_anywhere(value)
        is_free = is_free and self._readers[value] == [at] and value not in self._results
        if isinstance(base, TensorView):
            is_alike = base.layout.order == op.output.layout.order
            if not (is_alike and self._can_overwrite(base, op.output, at)):
                return
            self.slots[op.output] = self.slots[base]
            # Pieces do not overlap, and can come in any order.
            if not op.is_piece or self.slots[base] not in self._pieced:
                others = [self._made[base], *self._readers[base][:-1]]
                if is_free and others[-1] == made and self._only_updates(op, made):
                    others.pop()
                is_input = self.slots[base] < len(self.fusion.inputs)
                is_free = is_free and made > max(*others, self._last_risk if is_input else -1)
        elif op.is_piece:
            self._pieced.add(self.slots[op.output])
        else:
            return
        if is_free and value is not base:
            self.destinations[value] = op

    def _only_updates(self, op: Assign, at: int) -> bool:
        """Whether the kernel that makes its source reads an input as `x[1:] += y` does."""
        base, kernel = cast(TensorView, op.inputs[1]), cast(Segment, self.steps[at])
        return base.op is None and only_updates(kernel, Write(window_in(base, op), op.source))

    def _reuse_buffer(
        self, op: TensorOp, step: Sequence[TensorOp], at: int, position: int, index: int
    ) -> None:
        """Give the output at `index` the array of the input at `position`, if it can have it."""
        base, output = cast(TensorView, op.inputs[position]), cast(TensorView, op.outputs[index])
        operands = [x for each in step for _, x in each.operands]
        if isinstance(op, HostOp):  # It takes its views of the array itself.
            operands = [viewed(x)[0] for x in operands]
        is_alone = base in self.slots and operands.count(base) == 1
        # NumPy updates the caller's array as it lies, and a kernel reads any layout.
        is_any_layout = self.fusion.runs_numpy and base in self.fusion.inputs
        is_alike = all(base.layout.contiguous) and base.layout.order == output.layout.order
        is_update = isinstance(op, HostCall | Scatter) and is_any_layout
        if is_alone and (is_alike or is_update) and self._can_overwrite(base, output, at):
            self.slots[output] = self.slots[base]

    def _can_overwrite(self, base: TensorView, output: TensorView, at: int) -> bool:
        if base in self._results or self._readers[base][-1] > at:
            return False
        if self.slots[base] >= len(self.fusion.inputs):
            return base.allocation is not None or isinstance(base.op, HostOp)
        last = self._replaced.get(self.slots[base])
        is_private = self._values[output] == (output is last)
        is_private &= output not in self.fusion.outputs
        # An interrupt may end the call right after a host call, with no other input written yet.
        is_alone = isinstance(output.op, HostCall) and len(self._targets) == 1
        is_safe = at > self._last_risk or (at == self._last_risk and is_alone)
        return last is not None and is_private and is_safe

    def _place_writes(self) -> None:
        outputs, tenants = set(self.fusion.outputs), Counter(self.slots.values())
        done: dict[TensorView, int] = {}  # For each destination, the step that stores into it.
        for write in self.fusion.writes:
            destination, value, reach = write
            target, made = viewed(destination)[0], self._made.get(value, -1)
            is_free = (
                self._values[value] == 1 and value not in self._readers and value not in outputs
            )
            is_free &= reach is Reach.ALL or isinstance(value.op, MaskedCopy)
            is_free &= _can_go_anywhere(value)
            # What is left in an input's array is read at the very end.
            is_free &= tenants[self.slots[target]] == 1 and target not in self._results
            if (
                is_free
                and made > self._last_risk
                and self._leaves_alone(write, made)
                and all(are_apart(x, destination) for x, at in done.items() if at >= made)
            ):
                self.destinations[value] = write
            at = made if value in self.destinations else len(self.steps)
            done[destination] = max(at, done.get(destination, at))

    def _leaves_alone(self, write: Write, at: int) -> bool:
        """Whether no step reads the old elements once the one `at` has begun to replace them."""
        target = viewed(write.destination)[0]
        steps = [self.steps[x] for x in (at, *self._readers.get(target, ())) if x >= at]
        kernels = [x for x in dict.fromkeys(steps) if isinstance(x, Segment)]
        if len(kernels) < len(set(steps)):
            return False
        return only_updates(kernels[0], write) and all(reads_apart(x, write) for x in kernels[1:])


def _can_go_anywhere(value: TensorView) -> bool:
    """A scatter needs its base to be there already, and a compaction needs no gaps."""
    return not isinstance(value.op, IndexedStore)


def scatters_of(step: Segment) -> list[Scatter]:
    return [op for op in step.ops if isinstance(op, Scatter)]


def outputs_of(step: Segment | HostOp) -> Sequence[TensorView]:
    return cast(Sequence[TensorView], step.outputs)
