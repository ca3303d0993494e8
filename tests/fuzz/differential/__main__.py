"""Runs random programs with and without fw.jit, and shrinks those that differ to scripts."""

import argparse
import sys
from contextlib import closing
from pathlib import Path

import fusewright as fw
from tests.fuzz.differential.campaign import Campaign
from tests.fuzz.differential.on_gpu import jit_on
from tests.fuzz.tally import summary


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz.differential", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("last", type=int, nargs="?", help="without it, the program is printed")
    parser.add_argument("--folder", type=Path, default=Path("build/fuzz"), help="for the scripts")
    parser.add_argument("--no-shrink", action="store_true", help="write programs as they are")
    parser.add_argument("--emulator", action="store_true", help="run the kernels as PTX")
    families = {"python": "the Python around the arrays", "effects": "the order of side effects"}
    for name, subject in families.items():
        parser.add_argument(
            f"--{name}", action="store_const", const=name, dest="family", help=f"fuzz {subject}"
        )
    parser.set_defaults(family="arrays")
    options = parser.parse_args()
    jit = jit_on if options.emulator else fw.jit

    with closing(Campaign(options.folder, jit, family=options.family)) as campaign:
        if options.last is None:
            print(campaign.program(options.first).source(), end="\n\n", flush=True)
        for seed in range(options.first, (options.last or options.first) + 1):
            if found := campaign.run(seed, not options.no_shrink):
                print(f"{found[1]}: {found[0][:300]}", flush=True)
    print(summary(campaign.tally))
    return 1 if campaign.tally["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
