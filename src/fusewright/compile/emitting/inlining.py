"""A small kernel as part of a loop's own code. It runs on the loop's thread, and is not timed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from fusewright.codegen.builder import FunctionBuilder, Value
from fusewright.codegen.indices import number
from fusewright.codegen.kernel import add_phases
from fusewright.codegen.sizes import SizeCode, Words, load_word, store_word
from fusewright.compile.kernels.kernels import CompiledKernel
from fusewright.ir import Scalar

_ALIGNMENT = number(64)


class Inliner:
    def __init__(
        self, builder: FunctionBuilder, sizes: SizeCode, require: Callable[[str], None]
    ) -> None:
        """`require` is as for `ArenaCode`."""
        self._builder, self._sizes, self._require = builder, sizes, require
        self.kernels: dict[CompiledKernel, tuple[list[str], list[Scalar]]] = {}

    def run(self, kernel: CompiledKernel, symbols: Sequence[Words], arrays: Sequence[str]) -> Value:
        """Returns the kernel's status."""
        builder, apply, phases = self._builder, self._sizes.apply, kernel.loops.phases
        if kernel not in self.kernels:
            prefix = f"kernel{len(self.kernels)}."
            self.kernels[kernel] = add_phases(builder.module, kernel.loops, prefix, "alwaysinline")
        names, scalars = self.kernels[kernel]
        evaluate = self._sizes.evaluator(dict(zip(kernel.symbols, symbols, strict=True)).get)

        needs = [evaluate(phase.scratch_bytes)[0] for phase in phases]
        private = functools.reduce(functools.partial(apply, "max"), needs, number(0))
        shared = apply("ceildiv", evaluate(kernel.loops.workspace_bytes)[0], _ALIGNMENT)
        shared = apply("*", shared, _ALIGNMENT)
        workspace = scratch = "null"
        if (total := apply("+", shared, private)).ref != "0":
            builder.module.declare("declare ptr @workspace(ptr, i64)")
            workspace = builder.assign(f"call ptr @workspace(ptr %frame, {total.typed})")
            self._require(workspace)
            scratch = builder.assign(f"getelementptr i8, ptr {workspace}, {shared.typed}")

        slots = ["i64 0", f"ptr {workspace}", *(f"ptr {array}" for array in arrays)]
        slots += [word.typed for scalar in scalars for word in evaluate(scalar)]
        params = builder.at_entry(f"alloca [{len(slots)} x i64]")
        for at, slot in enumerate(slots):
            store_word(builder, params, at, slot)
        for name, phase in zip(names, phases, strict=True):
            tasks = evaluate(phase.tasks)[0].typed
            builder.line(f"call void @{name}(ptr {params}, i64 0, {tasks}, ptr {scratch})")
        return load_word(builder, params, 0)
