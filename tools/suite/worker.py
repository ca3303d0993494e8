"""Runs some of a package's tests in this process, and appends what happens to a journal.

Its argument is a file that holds a job, as `run_suite.py` writes it.
"""

import faulthandler
import json
import os
import random
import sys
import time
import zlib
from pathlib import Path

import numpy as np
import pytest
from jitting import Census, jit_package

_MAX_DETAIL = 4000


class Plugin:
    def __init__(self, job, journal):
        self.job, self.journal, self.census = job, journal, None
        self.stderr = os.dup(2)  # Not yet captured.
        if job["mode"] == "jitted":
            functions = jit_package(job["package"], job["methods"], job["at_once"])
            self.census = Census(functions)
            self.write(functions=len(functions))

    def write(self, **entry):
        print(json.dumps(entry), file=self.journal, flush=True)

    def pytest_collectreport(self, report):
        if report.failed:
            self.write(uncollected=report.nodeid, detail=report.longreprtext[-_MAX_DETAIL:])

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        job = self.job
        # By name, so that one test more or less leaves the rest of the sample as it is.
        items[:] = [x for x in items if zlib.crc32(x.nodeid.encode()) % job["every"] == 0]
        self.write(selection=job["selection"], selected=[each.nodeid for each in items])
        only, done = job["only"] and set(job["only"]), set(job["done"])
        items[:] = [x for x in items if x.nodeid not in done and (not only or x.nodeid in only)]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item):
        self.write(started=item.nodeid)
        self.result = {"outcome": "passed"}
        random.seed(0)
        np.random.seed(0)
        # pytest-timeout's signal cannot end a hang in native code.
        faulthandler.dump_traceback_later(2 * self.job["limit"], exit=True, file=self.stderr)
        start = time.perf_counter()
        with np.errstate(all="ignore" if self.job["mode"] == "quiet" else None):
            result = yield
        faulthandler.cancel_dump_traceback_later()
        counts = self.census.take() if self.census else {}
        self.write(test=item.nodeid, seconds=time.perf_counter() - start, **self.result, **counts)
        return result

    def pytest_runtest_logreport(self, report):
        if "message" in self.result:
            return
        if report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            message = " ".join((crash.message if crash else report.longreprtext).split())[:300]
            outcome = "timed out" if "from pytest-timeout" in message else "failed"
            detail = report.longreprtext[-_MAX_DETAIL:]
            self.result = {"outcome": outcome, "message": message, "detail": detail}
        elif hasattr(report, "wasxfail"):
            self.result = {"outcome": "xpassed" if report.passed else "xfailed"}
        elif report.skipped:
            self.result = {"outcome": "skipped"}


def main():
    job = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    faulthandler.enable(os.dup(2))
    options = [
        *("-c", os.devnull, "--rootdir", job["root"], "--confcutdir", job["root"]),
        *("-p", "timeout", "-p", "no:cacheprovider", "-p", "no:faulthandler"),
        *("-k", job["k"], "-m", job["m"], "--timeout", str(job["limit"])),
        # As in the packages' own CI. A warning that only a jitted function gives is a change too.
        *("-W", "error", "-W", "ignore::pytest.PytestWarning"),
        *("-q", "--tb=short", "--assert=plain", "--continue-on-collection-errors"),
    ]
    with open(job["journal"], "a", encoding="utf-8") as journal:
        pytest.main([*options, *job["paths"]], plugins=[Plugin(job, journal)])


if __name__ == "__main__":
    main()
