"""Checks and times a function, compiled against uncompiled."""

import contextlib
import copy
import dataclasses
import gc
import os
import random
import statistics
import sys
import time
import timeit
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fusewright import FallbackWarning, FusewrightError, jit, profile
from fusewright.cli.functions import Invocation
from fusewright.cli.terminal import progress
from fusewright.frontends.numpy.dispatch.jitted import Jitted
from fusewright.ir.core.dtypes import DType, kind_of
from fusewright.report.wording import duration

_SAMPLES = 9
_SAMPLE_SECONDS = 0.002
_BUDGET_SECONDS = 3

# By the bytes of a real number. They allow for sums that are done in another order.
_TOLERANCES = {2: 2e-2, 4: 1e-4, 8: 1e-9}


def run_bench(call: Invocation) -> None:
    """Print the times. Raise `FusewrightError` if the results differ."""
    compiled = _compiled(call)
    # Each side has arguments of its own, since the function may change them.
    args, kwargs = copy.deepcopy((call.args, call.kwargs))
    with _as_benchmarked(call):
        with progress(f"Running {call.name}"), call.blamed(), uncompiled():
            _seed()
            expected = call.function(*call.args, **call.kwargs)
        with progress(f"Compiling {call.name}"):
            _seed()
            start = time.perf_counter()
            result = compiled(*args, **kwargs)
            first_call = time.perf_counter() - start
        is_right = matches((result, args, kwargs), (expected, call.args, call.kwargs))
        with progress(f"Timing {call.name}"):
            with call.blamed(), uncompiled():
                before = median_seconds(lambda: call.function(*call.args, **call.kwargs))
            after = median_seconds(lambda: compiled(*args, **kwargs))
            with profile() as steps:
                for _ in range(_SAMPLES if after * _SAMPLES < _BUDGET_SECONDS else 1):
                    compiled(*args, **kwargs)
    print(f"first call  {duration(first_call)}")
    print(f"{'PyTorch' if call.is_for_torch else 'NumPy':<10}  {duration(before)}")
    print(f"fusewright  {duration(after)}")
    print(f"speed-up    {before / after:.2f}x\n\n{steps}\n")
    if not is_right:
        raise FusewrightError(f"the results of {call.name} differ by more than rounding explains")
    print("The results match.")


def _seed() -> None:
    """Both sides must draw the same numbers."""
    random.seed(0)
    np.random.seed(0)


def _compiled(call: Invocation) -> Callable[..., Any]:
    if call.is_for_torch:
        from fusewright.frontends.torch import backend

        return sys.modules["torch"].compile(call.function, backend=backend)  # type: ignore[no-any-return]
    function = call.function
    return function if isinstance(function, Jitted) else compiled_form(function, strict=False)


def compiled_form(function: Callable[..., Any], strict: bool) -> Callable[..., Any]:
    if (compiled := jit(function, strict=strict)) is function:
        raise FusewrightError("FUSEWRIGHT_DISABLE turns the compiler off: unset it to compare")
    return compiled


@contextlib.contextmanager
def _as_benchmarked(call: Invocation) -> Iterator[None]:
    """A fallback is an error, since it would be timed against itself. Its prints are dropped."""
    mode = sys.modules["torch"].no_grad() if call.is_for_torch else np.errstate(all="ignore")
    with (
        mode,
        warnings.catch_warnings(action="error", category=FallbackWarning),
        open(os.devnull, "w", encoding="utf-8") as nowhere,
        contextlib.redirect_stdout(nowhere),
    ):
        try:
            yield
        except FallbackWarning as warning:
            raise FusewrightError(str(warning)) from None


@contextlib.contextmanager
def uncompiled() -> Iterator[None]:
    """Every jitted function runs as it was written, for one may call another."""
    calls = {x: x.__call__ for x in gc.get_objects() if type(x) is Jitted}
    for function in calls:
        function.__call__ = function.__wrapped__
    try:
        yield
    finally:
        for function, call in calls.items():
            function.__call__ = call


def matches(result: Any, expected: Any) -> bool:
    """Whether the two differ by no more than the order of their sums explains."""
    if dataclasses.is_dataclass(expected):
        return type(result) is type(expected) and matches(vars(result), vars(expected))
    if isinstance(expected, dict):
        return list(result) == list(expected) and matches([*result.values()], [*expected.values()])
    if isinstance(expected, list | tuple):
        return len(result) == len(expected) and all(map(matches, result, expected))
    result, expected = _as_array(result), _as_array(expected)
    if (result.dtype, result.shape) != (expected.dtype, expected.shape):
        return False
    if (kind := kind_of(expected.dtype)) not in "fc":
        return kind == "O" or np.array_equal(result, expected)
    tolerance = _TOLERANCES.get(expected.dtype.itemsize // (1 + (kind == "c")), 0)
    result, expected = (x.astype(complex if kind == "c" else float) for x in (result, expected))
    # An element that is small because its terms cancel has the error of a typical one.
    finite = np.abs(expected[np.isfinite(expected)])
    typical = finite.mean() if finite.size else 0
    return np.allclose(result, expected, tolerance, tolerance * typical, equal_nan=True)


def _as_array(value: Any) -> Any:
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        if value.dtype is torch.bfloat16:
            return value.detach().view(torch.int16).numpy().view(DType.BFLOAT16.numpy)
        return value.numpy(force=True)
    return np.asarray(value)


def median_seconds(call: Callable[[], object]) -> float:
    """A short call is timed in batches, and a long one fewer times."""
    once = max(timeit.timeit(call, number=1), 1e-7)
    number = int(_SAMPLE_SECONDS / once) + 1
    repeat = max(1, min(_SAMPLES, int(_BUDGET_SECONDS / once)))
    return statistics.median(timeit.repeat(call, number=number, repeat=repeat)) / number
