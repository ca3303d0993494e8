"""Time the programs of `simulations` against NumPy, numba and JAX, and print a Markdown table.

    python -m benchmarks.loops [NAME ...] [--hundredfold] [--peers numba jax]

NumPy and numba run the same source as we do, and JAX runs `jax_simulations`, on arrays that are its
own already. They take turns, and each keeps the best of five warm calls, or of fewer once those
have taken 2 s. Results and arguments are checked against NumPy's. At 100 times the work NumPy is
not timed, and numba is the reference where it accepts the program. Our first call finds an empty
disk cache, and follows that of a trivial loop.
"""

import argparse
import functools
import inspect
import sys
import time

import numpy as np

import fusewright as fw
from benchmarks import contest
from benchmarks.simulations import HUNDREDFOLD, SIMULATIONS

PEERS = {"numpy": "NumPy", "numba": "numba", "jax": "JAX"}


def first_call_of_numba(function, arguments):
    """The compiled function and its outputs. Both are None if numba does not accept it."""
    compiled = contest.with_numba(function)
    try:
        return compiled, contest.timed(compiled, arguments)[1]
    except Exception:  # It refuses some code with a bare AssertionError.
        return None, None


def checked_jax_timer(function, arguments, expected):
    import jax

    from benchmarks.jax_simulations import TWINS

    twin = TWINS[function.__name__]
    arguments = [jax.device_put(x) if isinstance(x, np.ndarray) else x for x in arguments]
    by_name = dict(zip(["result", *inspect.signature(function).parameters], expected, strict=True))
    for name, value in twin(*arguments).items():
        contest.assert_same(np.asarray(value), np.asarray(by_name[name]), f"JAX's {name}")

    def run():
        start = time.perf_counter()
        jax.block_until_ready(twin(*arguments))
        return time.perf_counter() - start

    return run


def measure(name, peers, is_hundredfold):
    """The seconds of our first call, and those of a warm call by system."""
    function, make_arguments = SIMULATIONS[name]
    arguments = HUNDREDFOLD[name]() if is_hundredfold else make_arguments(1)
    contest.warm_up(fw.jit)
    systems, expected = {"ours": fw.jit(function)}, None
    first, got = contest.timed(systems["ours"], arguments)
    if "numba" in peers:
        systems["numba"], expected = first_call_of_numba(function, arguments)
    if expected is None or not is_hundredfold:
        of_numba, expected = expected, contest.timed(function, arguments)[1]
        if of_numba:
            contest.assert_same(of_numba, expected, "numba")
    contest.assert_same(got, expected, "ours")
    if "numpy" in peers and not is_hundredfold:
        systems["numpy"] = function
    timers = {key: contest.timer(each, arguments) for key, each in systems.items() if each}
    if "jax" in peers:
        timers["jax"] = checked_jax_timer(function, arguments, expected)
    return first, contest.best_times(timers)


def speedups(times):
    """By title. None where no such peer was timed."""

    def against(*peers):
        return min((times[key] / times["ours"] for key in peers if key in times), default=None)

    return {"NumPy": against("numpy"), "The better of numba and JAX": against("numba", "jax")}


def cells(result):
    first, times = result
    return [
        *(f"{times[key] * 1e3:.2f}" if key in times else "" for key in [*PEERS, "ours"]),
        *(f"{ratio:.2f}x" if ratio else "" for ratio in speedups(times).values()),
        f"{first:.2f}",
    ]


def main():
    parser = argparse.ArgumentParser(
        "python -m benchmarks.loops",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument("--hundredfold", action="store_true", help="100 times the work")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--limit", type=float, default=180, help="seconds for each")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in SIMULATIONS]:
        parser.error(f"no simulation is named {unknown[0]}. There are: {', '.join(SIMULATIONS)}")

    times = [f"{title}, ms" for title in [*PEERS.values(), "ours"]]
    contest.print_header(*times, "NumPy / ours", "numba or JAX / ours", "First call, s")
    run = functools.partial(measure, peers=options.peers, is_hundredfold=options.hundredfold)
    results, failures = contest.print_rows(options.names or SIMULATIONS, run, cells, options.limit)
    columns = {}
    for name, (_, times) in results.items():
        for title, ratio in speedups(times).items():
            if ratio:
                columns.setdefault(title, {})[name] = ratio
    for title, ratios in columns.items():
        contest.print_mean(f"{title} / ours", ratios)
    contest.print_failures(failures)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
