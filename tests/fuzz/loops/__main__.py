"""Runs random programs with loops with and without fw.jit, and shrinks those that differ."""

import argparse
import sys
from contextlib import closing
from pathlib import Path

from tests.fuzz.differential.campaign import Campaign
from tests.fuzz.tally import summary


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz.loops", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("last", type=int, nargs="?", help="without it, the program is printed")
    parser.add_argument("--folder", type=Path, default=Path("build/fuzz/loops"), help="for scripts")
    parser.add_argument("--no-shrink", action="store_true", help="print programs as they are")
    parser.add_argument("--patience", type=float, default=10, help="seconds to shrink a failure")
    parser.add_argument("--limit", type=float, default=30, help="seconds that make a hang")
    options = parser.parse_args()
    last = options.first if options.last is None else options.last

    with closing(Campaign(options.folder, seconds=options.limit, family="loops")) as campaign:
        if options.last is None:
            print(campaign.program(options.first).source(), end="\n\n", flush=True)
        for seed in range(options.first, last + 1):
            if found := campaign.run(seed, not options.no_shrink, options.patience):
                print(f"# {found[1]}", found[1].read_text("utf-8"), sep="\n", flush=True)
    print(summary(campaign.tally))
    return 1 if campaign.tally["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
