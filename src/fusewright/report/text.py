"""A report as text: the steps, the loops of each kernel with its PTX for a GPU, and the source."""

from __future__ import annotations

import os
import re
import textwrap
from collections.abc import Iterator, Sequence

from fusewright.codegen.machine import assembly
from fusewright.compile.kernels.kernels import CompiledKernel
from fusewright.ir import DType
from fusewright.ir.core.shapes import known_value
from fusewright.lower.printing import format_kernel
from fusewright.report import listing, wording
from fusewright.report.folding import Fold, folded
from fusewright.report.outline import Kind, Section, Step, text_of
from fusewright.targets import CudaTarget, Target

_MAX_LOOP_LINES = 600
_MAX_SOURCE_LINES = 8
_MAX_SOURCE_WIDTH = 120


def summary(steps: Sequence[Step]) -> str:
    """A native loop counts as a kernel, as it does in `stats`."""
    kinds = [Kind.KERNEL if step.loop else step.kind for step in steps]
    return ", ".join(wording.count(kinds.count(x), x.value) for x in (Kind.KERNEL, Kind.HOST))


def first_uses(steps: Sequence[Step]) -> dict[CompiledKernel, Step]:
    found: dict[CompiledKernel, Step] = {}
    for step in steps:
        if step.kernel:
            found.setdefault(step.kernel, step)
    return found


def as_text(sections: Sequence[Section], excerpts: list[listing.Excerpt], target: Target) -> str:
    """The source comes first where it is the key to the regions."""
    firsts = first_uses([step for section in sections for step in section.steps])
    parts = []
    for _, title, steps in sections:
        if title:
            parts.append(f"{title}:")
        parts += [_item(item, firsts) for item in folded(steps)]
    nests = [f"The loops of step {x.label}:\n{_indented(loops(x))}" for x in firsts.values()]
    if len(nests) > 1 and sum(nest.count("\n") for nest in nests) > _MAX_LOOP_LINES:
        nests = ["The loops are in `report.kernels[i].loops`, and in the HTML page."]
    elif isinstance(target, CudaTarget):
        for kernel, step in firsts.items():
            ptx = assembly(kernel.code.text, target).strip()
            nests.append(f"The PTX of step {step.label}:\n{_indented(ptx)}")
    source, has_regions = listing.as_text(excerpts), all(each.title for each in sections)
    return "\n\n".join([*source, *parts, *nests] if has_regions else [*parts, *nests, *source])


def loops(step: Step) -> str:
    """A kernel's loops, after the values that their sizes have in this step."""
    assert step.kernel
    text, fusion = format_kernel(step.kernel.loops), step.kernel.fusion
    names = set(re.findall(r"\bi\d+\b", text))
    used = {x for x in (*step.values, *fusion.interned.values()) if x.name in names}
    sizes = [
        f"{scalar.name}={value}"
        for scalar in sorted(used, key=lambda scalar: scalar.number)
        if scalar.dtype is DType.INT64 and (value := known_value(scalar, step.values)) is not None
    ]
    return "\n".join([*(f"# {line}" for line in textwrap.wrap(", ".join(sizes), 90)), text])


def traffic(step: Step) -> str:
    """The bytes of a native loop are not counted, so it has its use of threads here."""
    if step.loop:
        is_parallel = step.loop.compiled.is_parallel
        return "has a version for threads" if is_parallel else "runs its trips in order"
    return f"reads {wording.size(step.bytes_read)}, writes {wording.size(step.bytes_written)}"


def _item(item: Step | Fold, firsts: dict[CompiledKernel, Step]) -> str:
    if isinstance(item, Fold):
        return f"{item.label}. {item.title}"
    first = firsts[item.kernel] if item.kernel else item
    title = item.title if first is item else f"the kernel of step {first.label}"
    notes = [*_source(item), traffic(item), *item.spills]
    notes += [f"not fused with step {other.label}: {why}" for other, why in item.cuts.items()]
    return "\n".join([f"{item.label}. {title}", *map(_indented, notes)])


def _source(step: Step) -> Iterator[str]:
    places = step.places
    for place in places[:_MAX_SOURCE_LINES]:
        code = wording.shortened(text_of(place).strip(), _MAX_SOURCE_WIDTH)
        yield f"{os.path.basename(place.filename)}:{place.line}  {code}".rstrip()
    if rest := places[_MAX_SOURCE_LINES:]:
        yield f"and {wording.count(len(rest), 'more line')}"


def _indented(text: str) -> str:
    return textwrap.indent(text, "    ")
