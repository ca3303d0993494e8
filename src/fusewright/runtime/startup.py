"""Loads the native runtime, before a front end first needs it."""

import functools
import importlib
import sys

from fusewright.runtime import arrays, engine, pool, routine
from fusewright.runtime.locking import compiling
from fusewright.runtime.native import precompiling


@functools.cache
def load_runtime() -> None:
    """Raises `PlatformError` if this machine cannot run generated code."""
    texts = (
        engine.source(sys.platform),
        arrays.source(sys.platform),
        routine.source(),
        pool.source(sys.platform),
    )
    with compiling(), precompiling(*texts) as is_cache_empty:
        if is_cache_empty:  # Then the stages will be needed too.
            importlib.import_module("fusewright.compile.planning.planner")
    arrays.load_routines()
