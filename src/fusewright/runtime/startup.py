"""Loads the native runtime, before a front end first needs it."""

import contextlib
import functools
import importlib
import sys

from fusewright.runtime import arrays, engine, native, pool, routine
from fusewright.runtime.locking import compiling
from fusewright.runtime.objects import Batch


@functools.cache
def load_runtime() -> None:
    """Raises `PlatformError` if this machine cannot run generated code."""
    texts = (
        engine.source(sys.platform),
        arrays.source(sys.platform),
        routine.source(),
        pool.source(sys.platform),
    )
    with compiling(), contextlib.closing(Batch()) as batch:
        names = list(map(batch.start, texts))
        if batch.is_compiling:  # The cache is empty, so the stages will be needed too.
            importlib.import_module("fusewright.compile.planning.planner")
        for text, name in zip(texts, names, strict=True):
            native.compiled[text] = batch.object_code(name)[0]
        arrays.load_routines()
