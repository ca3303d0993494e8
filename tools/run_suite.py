"""Run an installed package's own tests with `fw.jit` on its public functions, and without.

    python tools/run_suite.py scipy.signal --methods --every 10

It lists each test whose outcome changes, and exits with 1 if there is one. Tests that wait for a
floating-point warning are counted apart. The uncompiled outcomes are kept for the next run.
"""

import argparse
import collections
import importlib
import json
import math
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

WORKER = Path(__file__).parent / "suite" / "worker.py"
SLOWEST = 10


class Journal:
    """What the workers of one mode have written so far, with a line of JSON for each event."""

    def __init__(self, path):
        self.results, self.selections, self.uncollected = {}, {}, {}
        self.functions, self.unfinished = 0, None
        path.touch()
        lines = path.read_text(encoding="utf-8").split("\n")[:-1]
        for entry in map(json.loads, lines):
            self.unfinished = entry.get("started")
            if "test" in entry:
                self.results[entry["test"]] = entry
            elif "selected" in entry:
                self.selections[entry["selection"]] = entry["selected"]
            elif "uncollected" in entry:
                self.uncollected[entry["uncollected"]] = entry["detail"]
            elif "functions" in entry:
                self.functions = entry["functions"]


class Suite:
    def __init__(self, options):
        self.options = options
        package = importlib.import_module(options.package)
        directory = Path(package.__file__).resolve().parent
        self.root = directory.parents[options.package.count(".")]
        self.paths = sorted(directory.rglob(options.files)) if options.files else [directory]
        if not self.paths:
            sys.exit(f"{directory} has no file named {options.files}")
        version = getattr(sys.modules[options.package.partition(".")[0]], "__version__", "0")
        name = f"{options.package}-{version}-numpy-{np.__version__}-{sys.implementation.cache_tag}"
        self.folder = options.folder.resolve() / name
        self.folder.mkdir(parents=True, exist_ok=True)
        self.selection = repr((options.every, options.k, options.m, options.files))

    def run(self, mode, deadline, only=None):
        """Run the tests that the journal of `mode` lacks. A crash costs one test and a restart."""
        path, log = self.folder / f"{mode}.jsonl", self.folder / f"{mode}.log"
        journal = Journal(path)
        while self._is_incomplete(journal, only) and time.monotonic() < deadline:
            if not self._work(mode, path, log, deadline, only, done=list(journal.results)):
                return Journal(path)
            journal = Journal(path)
            if journal.unfinished is None:
                if not journal.selections:
                    sys.exit(f"pytest collected nothing: see {log}")
                break
            crash = {"test": journal.unfinished, "outcome": "crashed", "message": f"see {log}"}
            with path.open("a", encoding="utf-8") as file:
                print(json.dumps(crash | {"seconds": 0}), file=file)
            journal = Journal(path)
        return journal

    def _is_incomplete(self, journal, only):
        wanted = journal.selections.get(self.selection) if only is None else only
        return wanted is None or any(test not in journal.results for test in wanted)

    def _work(self, mode, journal, log, deadline, only, done):
        """Whether the worker ended in time."""
        options, paths = self.options, self.paths
        if only:  # Collecting takes long.
            paths = dict.fromkeys(self.root / test.partition("::")[0] for test in only)
        job = dict(
            vars(options),
            mode=mode,
            root=self.root,
            paths=list(paths),
            journal=journal,
            selection=self.selection,
            only=only,
            done=done,
        )
        (path := self.folder / "job.json").write_text(
            json.dumps(job, default=str), encoding="utf-8"
        )
        with log.open("ab") as output:
            try:
                subprocess.run(
                    [sys.executable, WORKER, path],
                    stdout=output,
                    stderr=output,
                    env=os.environ | {"PYTHONHASHSEED": "0"},  # Some tests are named from sets.
                    timeout=None if deadline == math.inf else deadline - time.monotonic(),
                )
            except subprocess.TimeoutExpired:
                return False
        return True


def waits_for_a_warning(jitted, quiet):
    """Whether uncompiled code ends in the same way once NumPy gives no floating-point warnings."""
    if jitted["outcome"] != quiet["outcome"]:
        return False
    ours, theirs = jitted.get("message", ""), quiet.get("message", "")
    return ours == theirs or ("warn" in ours.lower() and "warn" in theirs.lower())


def compare(suite, seconds):
    """Prints the report. Returns whether some tests ran, and none changed."""
    start = time.monotonic()
    plain = suite.run("plain", start + seconds / 2)
    selected = plain.selections.get(suite.selection, [])
    known = [test for test in selected if test in plain.results]
    if not suite.options.resume:
        for name in ("jitted.jsonl", "jitted.log"):
            (suite.folder / name).unlink(missing_ok=True)
    jitted = suite.run("jitted", start + seconds, known)
    ran = {test: jitted.results[test] for test in known if test in jitted.results}
    differing = [test for test in ran if ran[test]["outcome"] != plain.results[test]["outcome"]]
    quiet = suite.run("quiet", math.inf, differing).results
    excused = [x for x in differing if x in quiet and waits_for_a_warning(ran[x], quiet[x])]
    changed = {test: ran[test] for test in differing if test not in excused}
    if suite.selection in jitted.selections:
        for test in set(known).difference(jitted.selections[suite.selection]):
            reason = jitted.uncollected.get(test.partition("::")[0], "").rpartition("\n")[2]
            changed[test] = {"outcome": "not collected", "message": reason}

    print_counts(len(selected), ran, jitted.functions)
    for file in plain.uncollected:
        print(f"\n{file} cannot be collected, even uncompiled.")
    print("\nThe slowest, jitted and plain:")
    for test in sorted(ran, key=lambda test: -ran[test]["seconds"])[:SLOWEST]:
        print(f"{ran[test]['seconds']:8.1f} s {plain.results[test]['seconds']:6.1f} s  {test}")
    print(f"\n{len(excused)} wait for a floating-point warning.")
    for test in excused:
        print(f"  {test}")
    print(f"\n{len(changed)} changed. The tracebacks are in {suite.folder / 'jitted.jsonl'}.")
    for test, result in sorted(changed.items()):
        print(f"  {test}: {plain.results[test]['outcome']}, now {result['outcome']}")
        print(f"      {result.get('message', '')}")
    return bool(ran) and not changed


def print_counts(selected, ran, functions):
    calls, compiled, fallbacks = collections.Counter(), collections.Counter(), set()
    for result in ran.values():
        calls.update(result.get("calls"))
        compiled.update(result.get("compiled"))
        fallbacks.update(result.get("fallbacks", ()))
    outcomes = collections.Counter(result["outcome"] for result in ran.values())
    counts = [
        (selected, "tests selected"),
        (len(ran), "  ran both ways"),
        *((count, f"    {outcome}") for outcome, count in outcomes.most_common()),
        (sum(bool(result.get("compiled")) for result in ran.values()), "  ran a kernel"),
        (functions, "functions jitted"),
        (len(calls), "  called"),
        (len(compiled), "  ran a kernel"),
        (calls.total(), "calls"),
        (compiled.total(), "  ran a kernel"),
        (len(fallbacks), "whole fallbacks, by function and cause"),
    ]
    for count, name in counts:
        print(f"{count:>10,}  {name}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("package", help="such as scipy.stats")
    add("--methods", action="store_true", help="jit the public methods of public classes too")
    add("--at-once", action="store_true", help="compile for small arrays too in a first call")
    add("--every", type=int, default=1, metavar="N", help="a fixed sample of one test in N")
    add("-k", default="", help="pytest's -k")
    add("-m", default="not slow", help="pytest's -m (default: %(default)s)")
    add("--files", metavar="GLOB", help="collect only these, such as 'test_[a-f]*.py'")
    add("--limit", type=float, default=120, metavar="SECONDS", help="for one test (default: 120)")
    add("--total", type=float, default=math.inf, metavar="SECONDS", help="for both runs together")
    add("--resume", action="store_true", help="keep the jitted outcomes of earlier runs")
    add("--folder", type=Path, default=Path("build/suites"), help="for outcomes and logs")
    options = parser.parse_args()
    if options.every < 1:
        parser.error("--every must be at least 1")
    return 0 if compare(Suite(options), options.total) else 1


if __name__ == "__main__":
    sys.exit(main())
