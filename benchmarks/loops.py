"""Time the programs of `simulations` against NumPy and numba, and print a Markdown table.

    python -m benchmarks.loops [--only heat_1d cholesky] [--peers numpy]

All run the same source, in turns, and each keeps its best time. Every call gets fresh arguments.
Results and arguments are checked against NumPy's. Our disk cache starts empty, and a first call
is allowed 2 s plus 30 times as long as NumPy takes.
"""

import argparse
import copy
import os
import statistics
import tempfile
import time
import types

import numpy as np

import fusewright as fw
from benchmarks import simulations

ROUNDS = 5


def timed(function, arguments):
    """The seconds of one call, and all that it gave or may have changed."""
    arguments = copy.deepcopy(arguments)
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, [0 if result is None else result, *arguments]


def with_numba(function, arguments):
    """None if numba does not accept it."""
    import numba

    names = {**vars(simulations), "advect": numba.njit(simulations.advect)}
    compiled = numba.njit(types.FunctionType(function.__code__, names))
    try:
        timed(compiled, arguments)
    except Exception:  # It refuses some code with a bare AssertionError.
        return None
    return compiled


def run(name, peers):
    function, make_arguments = simulations.SIMULATIONS[name]
    arguments = make_arguments(1)
    systems = {"numpy": function, "ours": fw.jit(function, strict=True)}
    first, got = timed(systems["ours"], arguments)
    for ours, theirs in zip(got, timed(function, arguments)[1], strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-9 * np.abs(theirs).max())
    if "numba" in peers and (compiled := with_numba(function, arguments)):
        systems["numba"] = compiled
    rounds = [
        {key: timed(each, arguments)[0] for key, each in systems.items()} for _ in range(ROUNDS)
    ]
    return first, {key: min(times[key] for times in rounds) for key in systems}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    names = list(simulations.SIMULATIONS)
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="NAME")
    parser.add_argument(
        "--peers", nargs="+", choices=["numpy", "numba"], default=["numpy", "numba"]
    )
    options = parser.parse_args()
    times = "NumPy, ms | numba, ms | ours, ms"
    print(f"| | {times} | NumPy / ours | numba / ours | First call, s (allowed) |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    ratios = {"numpy": [], "numba": []}
    with tempfile.TemporaryDirectory() as os.environ["FUSEWRIGHT_CACHE_DIR"]:
        for name in options.only:
            first, best = run(name, options.peers)
            cells = [f"{best[key] * 1e3:.2f}" if key in best else "" for key in [*ratios, "ours"]]
            for key, found in ratios.items():
                found += [best[key] / best["ours"]] if key in best else []
                cells.append(f"{found[-1]:.1f}x" if key in best else "")
            cells.append(f"{first:.1f} ({2 + 30 * best['numpy']:.1f})")
            print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
    means = [f"{statistics.geometric_mean(x):.1f}x" if x else "" for x in ratios.values()]
    print(f"| Geometric mean | | | | {' | '.join(means)} | |")


if __name__ == "__main__":
    main()
