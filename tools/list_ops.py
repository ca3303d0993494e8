"""Writes `docs/reference/ops.md`: which calls fuse, and which are host ops.

    python tools/list_ops.py

Functions and methods are read from the front end's tables. Each inner loop of a ufunc is traced, to
see whether it leaves a host op.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.special

import fusewright as fw
from fusewright.frontends.numpy import library
from fusewright.frontends.numpy.arrays.proxies import ArrayProxy
from fusewright.frontends.numpy.hosting import host_functions
from fusewright.frontends.numpy.library import reductions, registry, scans, segments, transparent
from fusewright.ir.core.exprs import HostOp

OUTPUT = Path(__file__).parents[1] / "docs/reference/ops.md"

# NumPy's codes for the dtypes that kernels have.
KINDS = {"bool": "?", "integer": "bBhHiIlLqQ", "float": "efd", "complex": "FD"}
NAMESPACES = {"": np, "linalg.": np.linalg, "lib.stride_tricks.": np.lib.stride_tricks}

# By the module of `library` that records a function.
TOPICS = {
    "algebra": "Products",
    "bisection": "Histograms and searches",
    "blocks": "Joins and splits",
    "compaction": "Indexing",
    "complexes": "Complex numbers",
    "covariances": "Statistics and distances",
    "creation": "New arrays, copies and casts",
    "diagonals": "Diagonals and triangles",
    "distances": "Statistics and distances",
    "dots": "Products",
    "elementwise": "Elementwise",
    "filters": "Filters",
    "grids": "Ranges and grids",
    "histograms": "Histograms and searches",
    "indexing": "Indexing",
    "joins": "Joins and splits",
    "log_sums": "Reductions",
    "masks": "Indexing",
    "products": "Products",
    "python_numbers": "[Python's numbers](numpy.md#pythons-numbers)",
    "reductions": "Reductions",
    "repeats": "Shifts and repeats",
    "scans": "Running totals",
    "scatters": "Indexing",
    "shapes": "Shapes and views",
    "special": "Reductions",
    "statistics": "Reductions",
    "strided": "Shapes and views",
    "ufuncs": "Elementwise",
}

PAGE = """\
# What fuses, and what is a host op

`python tools/list_ops.py` writes this page from the code. Names are NumPy's unless a module is
given. [NumPy functions](numpy.md) covers operators and indexing, and [Breaks](breaks.md) the rest.
[Other libraries](libraries.md) covers pandas and xarray.

## Fused

A call with arguments that its kernel does not cover, such as `np.pad(x, 1, "median")`, is a
[host op](host-ops.md). `fw.explain(fn, *args).host_ops` names those of a given call.

{fused}

## Host ops

{hosted}
"""


def public(namespaces: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for prefix, module in namespaces.items():
        for name, value in vars(module).items():
            if not name.startswith("_"):
                yield prefix + name, value


def topic_of(recorder: library.Recorder | None) -> str | None:
    """None for what is not fused. The recorders in `host` only describe a host op's result."""
    module = recorder.__module__.rpartition(".")[2] if recorder else "host"
    return None if module == "host" else TOPICS[module]


def kinds_of(ufunc: np.ufunc) -> dict[bool, set[str]]:
    """The kinds of first operand for which a loop has a kernel (True), and has none (False)."""
    found: dict[bool, set[str]] = {True: set(), False: set()}
    for loop in ufunc.types:
        codes = loop.partition("->")[0]
        if set(codes) <= set("".join(KINDS.values())):
            fusion = fw.trace(ufunc, *(np.ones(2, code) for code in codes))
            is_fused = not any(isinstance(expr, HostOp) for expr in fusion.exprs)
            found[is_fused] |= {kind for kind in KINDS if codes[0] in KINDS[kind]}
    return found


def names(items: Iterable[str]) -> str:
    return ", ".join(f"`{item}`" for item in sorted(items))


def table(rows: dict[str, str]) -> str:
    lines = [f"| {title} | {text} |" for title, text in rows.items() if text]
    return "\n".join(["| Kind | Calls |", "|---|---|", *lines])


def page() -> str:
    fused, hosted = collections.defaultdict(list), collections.defaultdict(list)
    for name, value in public(NAMESPACES):
        is_elementwise = isinstance(value, np.ufunc) and not value.signature
        if topic := topic_of(library.FUNCTIONS.get(id(value))):
            fused[topic].append(name)
        elif id(value) in library.SUBSCRIPTS:
            topic = topic_of(library.SUBSCRIPTS[id(value)])
            (fused[topic] if topic else hosted["Functions"]).append(f"{name}[]")
        elif name in transparent.NAMES["numpy"]:
            continue
        elif "." not in name and not is_elementwise and library.recorder_of(value):
            hosted["Functions"].append(name)

    for name, value in public({"": np, "scipy.special.": scipy.special}):
        if isinstance(value, np.ufunc) and not value.signature:
            kinds = kinds_of(value)
            if kinds[True]:
                fused["Ufuncs"].append(name)
                for kind in sorted(kinds[False]):
                    hosted[f"Ufuncs, of {kind} operands"].append(name)

    for entry in registry.NAMED:
        fused[topic_of(entry.recorder)].append(f"{entry.module}.{entry.name}")
    fused["[Traced into](libraries.md#numpys-own-formulas)"] = [
        f"{module}.{name}".removeprefix("numpy.")
        for module, members in transparent.NAMES.items()
        for name in members
    ]
    fused["Ufuncs' `.reduce`"] = [ufunc.__name__ for ufunc in reductions.UFUNCS]
    fused["Ufuncs' `.accumulate` and `.at`"] = [ufunc.__name__ for ufunc in scans.UFUNCS]
    fused["Ufuncs' `.reduceat`"] = [ufunc.__name__ for ufunc in segments.UFUNCS]
    for name in dir(np.ndarray):
        if name in library.ATTRIBUTES:
            fused["`ndarray` attributes"].append(name)
        elif name in vars(ArrayProxy) and not name.startswith("_"):
            is_method = callable(getattr(np.ndarray, name))
            fused["`ndarray` methods" if is_method else "`ndarray` attributes"].append(name)
        elif host_functions.method_recorder(name):
            rows = fused if topic_of(library.METHODS.get(name)) else hosted
            rows["`ndarray` methods"].append(name)

    fused_rows, hosted_rows = (
        {title: names(rows[title]) for title in sorted(rows)} for rows in (fused, hosted)
    )
    hosted_rows["Other ufuncs"] = "Those of NumPy and `scipy.special` that are not listed as fused"
    hosted_rows["Ufuncs' methods"] = (
        "The other `.reduce`s, and what [has no scan or scatter](array-ops.md#scans)"
    )
    hosted_rows["Modules"] = f"The functions of {names(host_functions.MODULES)}"
    return PAGE.format(fused=table(fused_rows), hosted=table(hosted_rows))


if __name__ == "__main__":
    OUTPUT.write_text(page(), encoding="utf-8")
