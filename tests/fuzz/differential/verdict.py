"""Runs a program with and without `fw.jit`. This file is copied into each failure's script.

A program returns its results, and a *witness* for each operation that need not give NumPy's bits:
a copy of what that operation gave. The reference checks a witness against the operation's bound,
and then goes on with the witness in place of its own value. So no error is ever propagated or
estimated: all that follows must again have NumPy's bits, or meet its own bound.
"""

import collections
import sys
import warnings

import numpy as np

import fusewright as fw
from tests.fuzz.differential.bounds import exact, limits, widen
from tests.fuzz.differential.values import is_float


class Difference(AssertionError):
    """The compiled function did not do what NumPy does. The message starts with the kind."""


def check(program, reference, calls, jit=fw.jit):
    """Raises `Difference`, or returns counts of what happened. A call makes its own arguments."""
    compiled, tally = jit(program), collections.Counter()
    with warnings.catch_warnings(record=True) as caught, np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", fw.FallbackWarning)
        valid, kept = [], []
        for at, call in enumerate(calls):
            try:
                results, is_traced = _check_call(program, compiled, reference, call, tally)
            except Difference as difference:
                raise Difference(f"{difference}, in {call.__name__}") from difference
            if results is not None:
                valid.append(call)
                kept += [(x, x.tobytes()) for x in results if isinstance(x, np.ndarray)]
            if at:
                tally["later calls"] += 1
                tally["later calls, valid"] += results is not None
                is_served = results is not None and not is_traced and not caught
                tally["later calls, valid, with no new trace"] += is_served
        if any(x.tobytes() != before for x, before in kept):
            raise Difference("values: a later call has changed the result of an earlier one")
        if caught:
            cause = str(caught[0].message).partition(": it ")[2].partition(". It runs")[0]
            tally[f"fell back: it {cause}"] = 1
        elif valid and _enters(program, compiled, valid[-1]()[0]):
            kernels = fw.explain(program, *valid[-1]()[0]).kernels
            is_bare = all(kernel.ops == ["copy"] for kernel in kernels)  # Best run as it is.
            tally["fell back: with no warning"] = int(not is_bare)
    return tally


def _enters(program, compiled, arguments):
    """Whether a call of `compiled` runs `program` itself."""
    namespaces = []
    sys.setprofile(lambda frame, *_: namespaces.append(frame.f_globals))
    try:
        compiled(*arguments)
    finally:
        sys.setprofile(None)
    return any(each is program.__globals__ for each in namespaces)


def _check_call(program, compiled, reference, call, tally):
    """Returns the results, or None if NumPy raises; and whether the call was traced."""
    (ours, our_memory), (theirs, their_memory) = call(), call()
    traces = fw.stats().traces
    got, error = _attempt(compiled, ours)
    is_traced = fw.stats().traces > traces
    plain, refusal = _attempt(program, theirs)
    if type(error) is not type(refusal):
        raise Difference(f"exception: {error!r} where NumPy has {refusal!r}") from error
    if refusal:
        tally["raised"] = 1
    else:
        (got, witnesses), (theirs, their_memory) = got, call()
        expected = reference(lambda *step: _adopt(witnesses, tally, *step), *theirs)
        for at, pair in enumerate(zip(got, expected, strict=True)):
            _compare(f"result {at}", *pair)
        _compare_layouts([*got, *witnesses.values()], [*plain[0], *plain[1].values()])
        if (one := _sharing(got, ours)) != (other := _sharing(expected, theirs)):
            raise Difference(f"views: {one} where NumPy has {other}")
    for at, pair in enumerate(zip(our_memory, their_memory, strict=True)):
        _compare(f"memory {at}", *pair)
    return got, is_traced


def _attempt(function, arguments):
    try:
        return function(*arguments), None
    except Exception as error:
        return None, error


def _adopt(witnesses, tally, name, expected, bound):
    if name not in witnesses:
        exact(bound)
        return expected
    got = witnesses[name]
    _compare(name, got, expected.copy(), bound)
    if not bound:
        return expected
    tally["inexact results"] += 1
    tally["inexact results with no finite bound"] += bool(np.all(bound.radius == np.inf) * got.size)
    if not isinstance(expected, np.ndarray):
        return got
    if got.size:
        expected[...] = got
    return expected


def _form(x):
    is_writable = isinstance(x, np.ndarray) and x.flags.writeable
    return type(x).__name__, str(np.asarray(x).dtype), np.shape(x), is_writable


def _is_sizes(x):
    return type(x) is int or (type(x) is tuple and all(type(item) is int for item in x))


def _compare(name, got, expected, bound=None):
    if _form(got) != _form(expected):
        raise Difference(f"form: {name} is {_form(got)} where NumPy has {_form(expected)}")
    if _is_sizes(expected):
        if repr(got) != repr(expected):
            raise Difference(f"values: {name} is {got!r} where NumPy has {expected!r}")
        return
    got, expected = np.asarray(got), np.asarray(expected)
    if got.tobytes() == expected.tobytes():
        return
    is_right = _agree(got, expected, bound) if is_float(got.dtype) else got == expected
    if got.dtype == bool:
        is_right = got.view(np.uint8) == expected.view(np.uint8)
    if not is_right.all():
        wrong = np.argwhere(~is_right)
        at = tuple(wrong[0].tolist())
        text = f"values: {name}{list(at)} is {got[at]!r} where NumPy has {expected[at]!r}"
        if bound:
            truth, radius = (np.broadcast_to(x, got.shape)[at] for x in bound[:2])
            text += f", and the bound is {truth} +- {radius:.3g}"
        raise Difference(f"{text} ({len(wrong)} of {got.size} elements differ)")


def _compare_layouts(got, expected):
    for at, (ours, theirs) in enumerate(zip(got, expected, strict=True)):
        if isinstance(theirs, np.ndarray) and any(theirs.flags[x] > ours.flags[x] for x in "CF"):
            raise Difference(f"layout: result {at} has {ours.strides}, not {theirs.strides}")


def _agree(got, expected, bound):
    *_, largest = limits(got.dtype)
    got, expected, is_right = widen(got), widen(expected), True
    for part in (np.real, np.imag):
        x = part(got)
        is_near = _are_equal(x, part(expected), signs_zeros=True)
        if bound:
            truth, radius = part(bound.truth), bound.radius
            is_inside = (abs(x - truth) <= radius) | _are_equal(x, truth)
            is_inside |= np.isinf(x) & (np.sign(x) * truth + radius >= largest)
            if bound.signs_zeros:
                is_inside &= (x != 0) | (np.signbit(x) == np.signbit(truth))
            is_inside |= (radius == np.inf) | (bound.is_vague & ~np.isfinite(got))
            is_near |= is_inside & ~np.less(radius, 0)
        is_right &= is_near
    return is_right


def _are_equal(x, y, signs_zeros=False):
    are_equal = (x == y) & (np.signbit(x) == np.signbit(y)) if signs_zeros else x == y
    return are_equal | (np.isnan(x) & np.isnan(y))


def _sharing(results, arguments):
    """What each result is a view of, and where it lies in an argument."""
    arrays = [x for x in arguments if isinstance(x, np.ndarray)]
    found = []
    for at, result in enumerate(results):
        for index, other in enumerate([*arrays, *results[:at]]):
            if isinstance(result, np.ndarray) and np.shares_memory(result, other):
                found.append((at, index, result is other))
                if index < len(arrays):
                    steps = [s for s, n in zip(result.strides, result.shape, strict=True) if n > 1]
                    found.append((result.ctypes.data - other.ctypes.data, steps))
    return found
