"""Routines do what Python does with the same source, and a warm call runs no Python."""

import contextlib
import functools
import gc
import inspect
import itertools
import subprocess
import sys
import types
import weakref

import numpy as np
import pytest

import fusewright as fw
from fusewright.runtime.arrays import form_of, translated

VALUES = [None, 0, 2, "ab", (1, 2), [3, 4, 5], {"k": 1}, types.SimpleNamespace(k=7), np.ones(2)]
BODIES = [
    "return (a, [b, a], {'x': b})",
    "return a[b]",
    "return a.k",
    "(p, q) = a\n  return [q, p, b]",
    "if a is b: return 1",
    "if not (a is b or a == b): return 1",
    "if a and not b: return 1\n  if not (a and b): return 2\n  return 3",
    "if a or b: return type(a)",
    "if 'k' not in a: return b",
    "return dict(x=a, y=b)",
    "return dict([('x', a)], **{'y': b})",
    "return [dict(x=a, **b), {'x': a, **b}]",
    "return a if b is None else [a, b][::-1]",
    "c = len(a)\n  del a\n  return c",
    "try: c = a[b]\n  except KeyError: return 'key'\n  except TypeError: return a.k\n  return c",
]


def outcome(function, *args):
    try:
        return repr(function(*args))
    except (TypeError, ValueError):  # Unpacking raises one or the other.
        return "refused"
    except Exception as error:
        return type(error)


@pytest.mark.parametrize("body", BODIES)
def test_a_routine_does_what_python_does(body):
    exec(source := f"def function(a, b):\n  {body}", namespace := {})
    routine = translated(source).bind({})
    counts = [sys.getrefcount(value) for value in VALUES[4:]]
    for pair in itertools.product(VALUES, repeat=2):
        assert outcome(routine, *pair) == outcome(namespace["function"], *pair), pair
    del pair
    assert [sys.getrefcount(value) for value in VALUES[4:]] == counts


def test_arguments_are_counted():
    with pytest.raises(TypeError, match="exactly 1"):
        translated("def function(a): return a").bind({})()


def test_the_tests_of_arrays():
    memory = np.zeros((6, 8))
    views = [memory[:2], memory[2:4], memory[3:0:-2], memory[:2, ::2], memory[5, 7, ...], memory.T]
    is_like = translated("def f(x, form, dtype): return is_like(x, form, dtype)").bind({})
    are_apart = translated("def f(x, a, y, b): return are_apart(x, a, y, b)").bind({})
    forms = [form_of(x.shape, x.strides) for x in views]
    for (x, form), y in itertools.product(zip(views, forms, strict=True), views):
        assert is_like(y, form, x.dtype) == ((x.shape, x.strides) == (y.shape, y.strides))
        assert are_apart(x, x.itemsize, y, y.itemsize) != np.may_share_memory(x, y)
    for stranger in (views[0].view(np.int64), views[0].view(np.ma.MaskedArray), [0.0], None):
        assert not is_like(stranger, forms[0], memory.dtype)


class Layer:
    def __init__(self):
        self.weight = np.ones(3)

    @fw.jit(strict=True)
    def __call__(self, x, *, scale=1.0):
        x *= self.weight
        return {"rows": np.exp(x).sum(1) * scale, "all": (x - x.mean(0)).max(1).sum()}


def test_a_warm_call_runs_no_python():
    layer, arrays, frames = Layer(), [np.ones((2, 3)), np.ones((5000, 3))], []
    for x in arrays * 2:
        layer(x, scale=2.0)
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code.co_name))
    try:
        for x in arrays:
            result = layer(x, scale=3.0)
    finally:
        sys.setprofile(None)
    assert frames == []
    np.testing.assert_allclose(result["rows"], 9 * np.e)


def test_a_call_keeps_nothing_alive():
    function, x = fw.jit(lambda x: np.sort(x * 2)[::-1] + 1, strict=True), np.ones(5)
    function(x.copy())
    references = [weakref.ref(x), weakref.ref(function(x))]
    del x
    assert [reference() for reference in references] == [None, None]
    reference = weakref.ref(function)
    del function
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    "function",
    [
        lambda x, s: x * np.round(s, decimals=1),
        lambda x, s: x[:, None] * s * np.logspace(0, 1, num=10_000),
    ],
)
def test_a_replay_repeats_a_call_that_has_keywords(function):
    compiled, x, before = fw.jit(function, strict=True), np.arange(3.0), fw.stats()
    for s in (1.26, 2.51):
        np.testing.assert_array_equal(compiled(x, s), function(x, s))
    assert fw.stats().traces == before.traces + 1
    assert fw.stats().kernel_runs >= before.kernel_runs + 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 1,
        lambda x: np.log(x[x > 1]).sum(),
        lambda x: x.tolist(),
        lambda x: x + np.ones(7),
        lambda x: np.linalg.cholesky(-np.outer(x, x)),
    ],
)
@pytest.mark.filterwarnings("ignore::fusewright.FallbackWarning")
def test_a_trace_lets_go_of_its_arguments_with_no_garbage_collection(function):
    x = np.arange(5.0)
    reference = weakref.ref(x)
    gc.disable()
    try:
        with contextlib.suppress(ValueError):
            fw.jit(function)(x)
        del x
        assert reference() is None
    finally:
        gc.enable()


def test_a_jitted_function_can_be_inspected():
    def function(x: int, y=2, *rest, z=3):
        return x + y

    compiled = fw.jit(function)
    assert inspect.getfullargspec(compiled) == inspect.getfullargspec(function)
    assert compiled.__code__.co_argcount == 2
    assert not hasattr(fw.jit(np.exp), "__code__")


def test_a_method_can_be_bound_by_hand():
    class Scaler:
        factor = 3
        apply = fw.jit(lambda self, x, shift: x * self.factor + shift, strict=True)
        shifted = functools.partialmethod(apply, shift=1)

    scaler, x = Scaler(), np.arange(2)
    for _ in range(2):  # The first call of any function makes binding native.
        assert scaler.shifted(x).tolist() == [1, 4]
        assert Scaler.apply.__get__(scaler)(x, 2).tolist() == [2, 5]
        assert Scaler.apply.__get__(None, Scaler) is Scaler.apply


def test_a_finalizer_may_make_a_new_kind_of_call_at_exit():
    program = """if True:
        import numpy as np, fusewright as fw
        class Last:
            function, arrays = fw.jit(lambda x: x * 2), [np.ones(10**6), np.ones(2, int)]
            function(arrays[0])
            def __del__(self):
                print([type(self).function(x).item(0) for x in self.arrays])
        last = Last()
    """
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("[2.0, 2]\n", "")
