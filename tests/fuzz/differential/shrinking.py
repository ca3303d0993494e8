"""Makes a failing program smaller, for as long as it fails in the same way."""

import itertools
import math
import time
from dataclasses import replace

from tests.fuzz.differential.inputs import Input
from tests.fuzz.differential.programs import names_in


def shrink(program, smaller_than, fails, seconds=math.inf):
    """A program for which `fails` holds. Given time, it holds for none of its simplifications."""
    deadline = time.monotonic() + seconds

    def in_time(candidates):
        return itertools.takewhile(lambda _: time.monotonic() < deadline, candidates)

    while smaller := next(filter(fails, in_time(smaller_than(program))), None):
        program = smaller
    return program


def simplifications(program):
    if len(program.calls) > 1:
        yield from (replace(program, calls=(call,)) for call in program.calls)
        for dropped in program.calls:
            yield replace(program, calls=tuple(x for x in program.calls if x != dropped))
    for at in reversed(range(len(program.statements))):
        yield _without_statement(program, at)
    for result in program.results:
        yield replace(program, results=tuple(x for x in program.results if x != result))
    if (trimmed := _without_unused_arguments(program)) != program:
        yield trimmed
    yield from _with_smaller_axes(program)
    for at, each in enumerate(program.inputs):
        plain = Input(each.name, each.dtype, each.shapes)
        for field in ("owner", "shifts", "layouts", "misalignment", "fill"):
            if getattr(each, field) != (value := getattr(plain, field)):
                inputs = list(program.inputs)
                inputs[at] = replace(each, **{field: value})
                yield replace(program, inputs=tuple(inputs))


def _without_statement(program, at):
    """What needs the statement goes with it, and what it needed is returned in its place."""
    known, kept, results = {*program.parameters, *program.scalars}, [], list(program.results)
    for position, each in enumerate(program.statements):
        needed = names_in(each.text.removeprefix(f"{each.target} = "))
        if position != at and needed <= known:
            known.add(each.target)
            kept.append(each)
        else:
            results += sorted(needed.difference(program.parameters, program.scalars))
    results = tuple(name for name in dict.fromkeys(results) if name in known)
    return replace(program, statements=tuple(kept), results=results)


def _without_unused_arguments(program):
    used = set(program.results).union(*(each.names for each in program.statements))
    used |= {each.owner for each in program.inputs if each.name in used}
    inputs = tuple(each for each in program.inputs if each.name in used)
    scalars = {name: texts for name, texts in program.scalars.items() if name in used}
    return replace(program, inputs=inputs, scalars=scalars)


def _with_smaller_axes(program):
    """Axes of equal sizes shrink together, since statements may have lined them up."""
    axes = {axis for each in program.inputs for axis in zip(*each.shapes, strict=True)}
    for axis in sorted(axes, reverse=True):
        least = min(axis[call] for call in program.calls)
        for size in sorted({1, 2, 3, least // 2, least * 7 // 8}):
            if 0 < size < least:
                smaller = tuple(max(n - least + size, 0) for n in axis)
                inputs = tuple(_resized(each, axis, smaller) for each in program.inputs)
                yield replace(program, inputs=inputs)


def _resized(each, old, new):
    axes = [new if axis == old else axis for axis in zip(*each.shapes, strict=True)]
    calls = range(len(each.shapes))
    return replace(each, shapes=tuple(tuple(axis[call] for axis in axes) for call in calls))
