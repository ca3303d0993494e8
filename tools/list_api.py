"""Writes docs/reference/api.md from the public modules. A test fails when the two differ."""

import enum
import functools
import importlib
import inspect
import re
from pathlib import Path

from fusewright.report.explain import KernelReport, Report
from fusewright.report.listing import Line
from fusewright.report.profile import Profile, Row
from fusewright.runtime.stats import Stats

OUTPUT = Path(__file__).parents[1] / "docs/reference/api.md"

HEAD = """\
# API reference

The names on this page are public, with the `torch.compile` back end's name `"fusewright"`, the
[command line](cli.md) and the [environment variables](runtime.md#settings). All else is internal.
Of a class, that leaves the members that are listed, and the constructor if its arguments are shown.
`help(name)` gives the whole docstring. `python tools/list_api.py` writes this page.
"""

GUIDES = {
    "fusewright": "[NumPy functions](numpy.md) and [Reports and profiles](report.md)",
    "fusewright.schedule": "[Scheduling](scheduling.md)",
    "fusewright.graph": "[The graph library](graph.md)",
    "fusewright.adapters": "[Adapters](adapters.md)",
    "fusewright.ir": "[The IR](ir.md)",
    "fusewright.ir.ops": "[Ops](ir.md#ops)",
}

RETURNED = [Report, KernelReport, Profile, Row, Line, Stats]

# The constructors and the members that are promised.
CONSTRUCTED = {"Body", "ExplicitGraph", "Fusion", "FusionView", "Scalar", "Step", "Window"}
MEMBERS = {
    "Report": "fusion kernels host_ops lines program save",
    "KernelReport": "scheduler ops spills loops llvm assembly",
    "Profile": "rows lines",
    "Line": "filename number text status reason seconds",
    "Row": "name source calls seconds bytes bandwidth",
    "Stats": "traces compilations disk_hits kernel_runs host_op_runs",
    "ModelGraph": "parameters results exprs value shape op_name subgraphs",
    "Graph": "definitions uses inputs outputs",
    "Path": "complete inputs outputs reversed",
    "FusionView": "exprs parameters roots root_exprs resolve of_body",
    "CycleError": "cycle",
    "UnreachableError": "missing",
    "Fusion": "arguments inputs outputs results effects roots exprs ops tensors add_tensor_input "
    "add_scalar_input add_output add_write constant size",
    "Val": "name fusion definition uses",
    "Expr": "name inputs outputs attributes is_pure",
    "TensorOp": "source output",
    "TensorView": "dtype shape ndim axes op history root_domain logical_domain loop_domain "
    "allocation_domain split merge reorder parallelize rfactor cache_before cache_after "
    "set_memory set_allocation_domain",
    "IterDomain": "extent parallel is_broadcast is_reduction is_symbolic",
    "Scalar": "dtype value ceil_div at_most at_least",
    "Layout": "unit order contiguous of dense",
    "DType": "of numpy",
    "Memory": "is_partitioned_across is_shared_across",
}


class Verbatim(str):
    __repr__ = str.__str__


def parameters_of(function):
    """Names, order, kinds and defaults: what a caller relies on."""

    def bare(parameter):
        default = parameter.default
        if isinstance(default, enum.Enum):
            default = Verbatim(default)
        elif inspect.isclass(default) and default is not parameter.empty:
            default = Verbatim(default.__name__)
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([bare(x) for x in parameters if x.name != "self"]))


def attribute_doc(kind, name):
    """The string that follows an attribute's declaration, or its first assignment."""
    pattern = rf'^ +(?:self\.)?{name}(?::| =).*\n +"""((?s:.*?))"""'
    found = re.search(pattern, inspect.getsource(kind), re.MULTILINE)
    return found[1] if found else ""


def row(name, value, doc=""):
    is_documented = callable(value) or isinstance(value, property | functools.cached_property)
    doc = value.__doc__ or "" if is_documented or inspect.ismodule(value) else doc
    summary = " ".join(inspect.cleandoc(doc).partition("\n\n")[0].split())
    assert summary, f"{name} is public, and so needs a docstring"
    if inspect.isfunction(value) or inspect.ismethod(value) or name in CONSTRUCTED:
        name += parameters_of(value)
    elif isinstance(value, enum.EnumType):
        summary += f" One of {', '.join(f'`{member.name}`' for member in value)}."
    return "| " + " | ".join(x.replace("|", r"\|") for x in (f"`{name}`", summary)) + " |"


def rows(name, value):
    yield row(name, value)
    for member in MEMBERS.get(name, "").split():
        # An attribute that only `__init__` sets is not on the class.
        assert hasattr(value, member) or f"self.{member}" in inspect.getsource(value), member
        yield row(f"{name}.{member}", getattr(value, member, None), attribute_doc(value, member))


def table(title, note, named):
    lines = [line for name, value in named for line in rows(name, value)]
    return "\n".join([f"## {title}\n\n{note}\n\n| Name | What it is |\n|---|---|", *lines, ""])


def page():
    parts = [HEAD]
    for name, guide in GUIDES.items():
        module = importlib.import_module(name)
        named = [
            (x, getattr(module, x)) for x in sorted(module.__all__, key=lambda x: x[0].isupper())
        ]
        parts.append(table(f"`{name}`", f"See {guide}.", named))
        if name == "fusewright":
            returned = [(kind.__name__, kind) for kind in RETURNED]
            note = "These classes have no public constructor."
            parts.append(table("What `explain`, `profile` and `stats` return", note, returned))
    return "\n".join(parts)


if __name__ == "__main__":
    OUTPUT.write_text(page(), encoding="utf-8")
