"""Checks more random programs than the test suite has time for.

python -m tests.fuzz FIRST LAST    one line for each failure among these seeds
python -m tests.fuzz SEED          that seed's program, schedules and tracebacks
"""

import argparse
import collections
import sys
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from tests.fuzz.check import Mode
from tests.fuzz.tally import summary
from tests.fuzz.worker import outcome_of


def main():
    parser = argparse.ArgumentParser(
        "python -m tests.fuzz", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int, nargs="?")
    parser.add_argument("--mode", choices=[mode.value for mode in Mode], help="default: all")
    parser.add_argument("--emulator", action="store_true", help="run them as PTX")
    options = parser.parse_args()
    is_verbose = options.last is None
    seeds = range(options.first, (options.first if is_verbose else options.last) + 1)
    modes = [Mode(options.mode)] if options.mode else list(Mode)

    tally = collections.Counter(cases=len(seeds) * len(modes), failed=0)
    worker = ProcessPoolExecutor(1)  # A wrong kernel can crash its process.
    for seed in seeds:
        for mode in modes:
            try:
                failure, counts = worker.submit(
                    outcome_of, seed, mode, is_verbose, options.emulator
                ).result()
                tally.update(counts)
            except BrokenProcessPool:
                failure, worker = "the process crashed or hung", ProcessPoolExecutor(1)
            if failure:
                tally["failed"] += 1
                print(f"{seed} {mode.value}: {failure}", flush=True)
    worker.shutdown()
    print(summary(tally))
    return 1 if tally["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
