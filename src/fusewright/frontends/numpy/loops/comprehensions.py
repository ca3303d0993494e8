"""Comprehensions, and the builtins that fold an iterable, as statements with loops."""

from __future__ import annotations

import ast
import operator
import sys
from typing import Any, NamedTuple

from fusewright.frontends.numpy.loops import forms, operators
from fusewright.frontends.numpy.loops.objects import containers
from fusewright.frontends.numpy.loops.scalars import arithmetic, floats, numpys
from fusewright.frontends.numpy.loops.scalars.functions import Handler
from fusewright.frontends.numpy.loops.scalars.numbers import PYTHONS, TAGS, number
from fusewright.frontends.numpy.loops.script import Script
from fusewright.frontends.numpy.loops.values import NONE, Compound, Known, Number, Object, Value
from fusewright.frontends.numpy.loops.writer import Unsupported, Writer
from fusewright.frontends.numpy.regions import source
from fusewright.frontends.numpy.regions.emitting import parse
from fusewright.frontends.numpy.regions.liveness import Live
from fusewright.loops import expressions as ex
from fusewright.loops.expressions import DOUBLE

# What comes before the loops, what is done with each `$item`, and what comes after.
FOLDS: dict[Any, tuple[str, str, str]] = {
    list: ("$all = []", "$append($all, $item)", "return $all"),
    sum: (
        "$sum, $lost = $start, 0.0",
        "$sum, $lost = $add($sum, $lost, $item)",
        "return $total($sum, $lost)",
    ),
    min: (
        "$best = None",
        "if $best is None or $item < $best: $best = $item",
        "return $some($best)",
    ),
    max: (
        "$best = None",
        "if $best is None or $item > $best: $best = $item",
        "return $some($best)",
    ),
    any: ("pass", "if $item: return True", "return False"),
    all: ("pass", "if not $item: return False", "return True"),
}


class Intrinsic(NamedTuple):
    handler: Handler


def script_for(function: Any, node: Any, outer: Script) -> Script:
    """It starts with the outermost iterable in `$source`."""
    if (function, node) not in outer.parts:
        before, each, after = (parse(text, node) for text in FOLDS[function])
        if type(node) is ast.Call:
            (loop,) = parse("for $item in $source: pass", node)
            loop.body, body = each, [loop]
        else:
            own = source.copied(node)
            (assignment,) = parse("$item = 0", own.elt)
            assignment.value, own.generators[0].iter = own.elt, parse("$source", node)[0].value
            body = [assignment, *each]
            for generator in reversed(own.generators):
                for test in reversed(generator.ifs):
                    body = [ast.copy_location(ast.If(test, body, []), test)]
                body = [
                    ast.copy_location(ast.For(generator.target, generator.iter, body, []), node)
                ]
        outer.parts[function, node] = Script([*before, *body, *after], Live(), outer.emitter)
    script: Script = outer.parts[function, node]
    return script


def _append(w: Writer, items: Object, item: Value) -> Value:
    containers.append(w, items, item, is_private=True)
    return NONE


def _add(w: Writer, total: Value, lost: Number, item: Value) -> Value:
    """From Python 3.12, a sum of floats keeps what each addition loses, and adds it at the end."""
    result = operators.operate(w, operator.add, total, item)
    kinds = getattr(result := forms.settled(w, result), "kinds", ())
    if sys.version_info < (3, 12) or not {float, complex} & set(kinds):
        return Compound((result, lost))
    own = set(getattr(total, "kinds", ()))
    if getattr(item, "kinds", ()) != (float,) or not own <= PYTHONS.keys() - {complex}:
        raise Unsupported("sums floats with numbers of other types")
    assert isinstance(total, Number) and isinstance(item, Number) and isinstance(result, Number)
    x = arithmetic.as_dtype(w, total, lambda each: numpys.converted(w, each, DOUBLE))
    is_larger = ex.apply("fabs", x) >= ex.apply("fabs", item.expr)
    large, small = ex.select(is_larger, x, item.expr), ex.select(is_larger, item.expr, x)
    error = floats.add(lost.expr, floats.add(floats.subtract(large, result.expr), small))
    return Compound(
        (result, number(ex.select(ex.equal(total.tag, TAGS[float]), error, lost.expr), float))
    )


def _total(w: Writer, total: Value, lost: Number) -> Value:
    if (
        sys.version_info < (3, 12)
        or not isinstance(total, Number)
        or total.expr.dtype is not DOUBLE
    ):
        return total
    matters = floats.is_finite(lost.expr) & ex.apply("not_equal", lost.expr, 0)
    return Number(
        ex.select(matters, floats.add(total.expr, lost.expr), total.expr), total.kinds, total.tag
    )


def _some(w: Writer, best: Value) -> Value:
    if isinstance(best, Known):
        w.leave()
    return operators.present(w, best)


INTRINSICS = {f"${x.__name__[1:]}": Known(Intrinsic(x)) for x in (_append, _add, _total, _some)}
