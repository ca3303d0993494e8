"""Checks many programs in a process that may die, and writes a script for each failure."""

import collections
import faulthandler
import math
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import fusewright as fw
from tests.fuzz.differential.bounds import Unspecified
from tests.fuzz.differential.effects import programs as effects
from tests.fuzz.differential.effects.verdict import Difference as EffectDifference
from tests.fuzz.differential.programs import Program, random_program
from tests.fuzz.differential.python import programs as python
from tests.fuzz.differential.python.verdict import Difference as PythonDifference
from tests.fuzz.differential.shrinking import shrink, simplifications
from tests.fuzz.differential.verdict import Difference, check
from tests.fuzz.loops import programs as loops
from tests.fuzz.loops.verdict import Difference as LoopDifference
from tests.fuzz.worker import SECONDS_PER_CASE

FAMILIES = {
    "arrays": (lambda seed: random_program(seed)[0], simplifications),
    "python": (python.random_program, python.Program.simplifications),
    "effects": (effects.random_program, effects.Program.simplifications),
    "loops": (loops.random_program, loops.Program.simplifications),
}
"""How each kind of program is drawn from a seed, and how it is made smaller."""


def outcome_of(program, jit=fw.jit, seconds=SECONDS_PER_CASE):
    """What is wrong, or None; and the counts of `check`. A hang ends the process."""
    faulthandler.dump_traceback_later(seconds, exit=True)
    try:
        if isinstance(program, Program):
            return None, check(*program.functions(), jit)
        return None, program.check(jit)
    except (Difference, PythonDifference, EffectDifference, LoopDifference) as difference:
        return str(difference), {}
    except Unspecified:  # A witness or a smaller input has led to a value that NumPy leaves open.
        return None, {"unspecified": 1}
    except Exception as error:
        return f"reference: {error!r}", {}
    finally:
        faulthandler.cancel_dump_traceback_later()


class Campaign:
    def __init__(self, folder, jit=fw.jit, seconds=SECONDS_PER_CASE, *, family="arrays"):
        self.folder, self.options = folder, (jit, seconds)
        self._draw, self._smaller = FAMILIES[family]
        self.tally = collections.Counter()
        self.worker = _new_worker()

    def program(self, seed):
        return self._draw(seed)

    def run(self, seed, shrinks=True, patience=math.inf):
        """Check one program. If it fails, returns what is wrong and the path of its script."""
        program = self.program(seed)
        failure, counts = self._outcome(program)
        self.tally.update(counts, programs=1, failed=int(failure is not None))
        if failure is None:
            return None
        if shrinks:
            kind = _kind(failure)
            program = shrink(
                program, self._smaller, lambda each: _kind(self._outcome(each)[0]) == kind, patience
            )
            failure = self._outcome(program)[0] or failure
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / f"seed_{seed}.py"
        path.write_text(program.script(f"Seed {seed}: {failure}"), encoding="utf-8")
        return failure, path

    def close(self):
        self.worker.shutdown()

    def _outcome(self, program):
        try:
            return self.worker.submit(outcome_of, program, *self.options).result()
        except BrokenProcessPool:
            self.worker = _new_worker()
            return "crash: the process died or hung", {}


def _new_worker():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _kind(failure):
    """Such as "values", or "exception: KeyError"."""
    return failure and failure.partition("(" if failure.startswith("exception") else ":")[0]
