"""Loading the parts of the runtime that are written in LLVM IR: the `.ll` files beside this one."""

import string
from collections.abc import Iterable, Mapping
from importlib import resources

from fusewright.codegen.machine import compile_object
from fusewright.runtime.loader import Library, load
from fusewright.targets import host_target


def load_native(
    filename: str,
    names: Iterable[str],
    *,
    constants: Mapping[str, int] | None = None,
    imports: Mapping[str, int] | None = None,
) -> Library:
    """Compile and `load` a `.ll` file, in which `$name` stands for `constants[name]`."""
    source = resources.files("fusewright.runtime").joinpath(filename).read_text(encoding="utf-8")
    text = string.Template(source).substitute(constants or {})
    # Every process waits for this on its first call. Optimizing would add some 50 ms to that, and
    # save some tens of nanoseconds on each later one.
    return load(compile_object(text, host_target(), optimize=False), names, imports)
