"""Runs one case in a process that may die. A new process can import this, unlike `__main__`."""

import collections
import contextlib
import faulthandler
import functools
import traceback
from pathlib import Path

from tests.cuda.gpus import emulated
from tests.fuzz.check import check

SECONDS_PER_CASE = 60


def outcome_of(seed, mode, is_verbose, on_emulator):
    """One line about what went wrong, or None; and the counts of its calls."""
    tally = collections.Counter()
    faulthandler.dump_traceback_later(SECONDS_PER_CASE, exit=True)
    if is_verbose:
        faulthandler.enable()
        print(f"\n# seed {seed}, {mode.value} schedule", flush=True)
    try:
        with emulated() if on_emulator else contextlib.nullcontext() as gpu:
            log = functools.partial(print, flush=True) if is_verbose else None
            check(seed, mode, log, gpu, tally)
    except Exception as error:
        if is_verbose:
            traceback.print_exc()
        frame = traceback.extract_tb(error.__traceback__)[-1]
        message = str(error).strip().partition("\n")[0][:200]
        place = f"{Path(frame.filename).name}:{frame.lineno}"
        return f"{place}: {type(error).__name__}: {message}", tally
    finally:
        faulthandler.cancel_dump_traceback_later()
    return None, tally
