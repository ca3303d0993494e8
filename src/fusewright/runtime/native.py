"""Loading the parts of the runtime that are written in LLVM IR: the `.ll` files beside this one."""

import os
import string
import sys
from collections.abc import Callable, Iterable, Mapping
from importlib import resources

from fusewright.codegen.machine import compile_object
from fusewright.runtime.loader import Library, load
from fusewright.targets import host_target


def native_text(filenames: Iterable[str], constants: Mapping[str, object]) -> str:
    """One module made of `.ll` files, in which `$name` stands for `constants[name]`."""
    folder = resources.files("fusewright.runtime")
    source = "\n".join(folder.joinpath(name).read_text(encoding="utf-8") for name in filenames)
    return string.Template(source).substitute(constants)


def load_native(
    text: str, names: Iterable[str], imports: Mapping[str, int] | None = None
) -> Library:
    """Compile and `load` the result of `native_text`."""
    # Every process waits for this on its first call. Optimizing would add some 50 ms to that, and
    # save some tens of nanoseconds on each later one.
    return load(compile_object(text, host_target(), optimize=False), names, imports)


def after_fork(repair: Callable[[], object]) -> None:
    """Have `repair` called in each child that this process forks. Windows has no fork."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=repair)
