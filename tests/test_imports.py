"""No file imports itself by way of others. An import inside a function counts too."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import fusewright

ROOT = Path(fusewright.__file__).parent
FILES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}

# A value names its fusion and an op its tensors, and a stand-in names its sandbox.
ANNOTATE_EACH_OTHER = "fusewright.ir.core.", "fusewright.frontends.numpy."


def imports(node, with_annotations):
    match node:
        case ast.If(test=ast.Name("TYPE_CHECKING")) if not with_annotations:
            return
        case ast.Import(names):
            yield from (alias.name for alias in names)
        case ast.ImportFrom(package, names):
            members = (f"{package}.{alias.name}" for alias in names)
            yield from (member if member in FILES else package for member in members)
        case ast.stmt() | ast.Module() | ast.ExceptHandler() | ast.match_case():
            for child in ast.iter_child_nodes(node):
                yield from imports(child, with_annotations)


def check(sources):
    graph = {
        name: set(imports(ast.parse(source), not name.startswith(ANNOTATE_EACH_OTHER)))
        for name, source in sources.items()
    }
    graphlib.TopologicalSorter(graph).prepare()


def test_no_circle_of_imports():
    check({name: path.read_text(encoding="utf-8") for name, path in FILES.items()})


def test_no_import_waits_for_the_compiler():
    """A thread that compiles may import a stage, and so wait for another that is importing it."""
    names = [x for x in FILES if not x.endswith("__main__") and "torch" not in x and "fx" not in x]
    script = f"""
import importlib, traceback, llvmlite.binding as llvm
llvm.ffi.register_lock_callback(traceback.print_stack, lambda: None)
list(map(importlib.import_module, {names}))"""
    ended = subprocess.run([sys.executable, "-"], input=script, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")


@pytest.mark.parametrize("header", ["if True", "def f()", "if TYPE_CHECKING"])
def test_a_circle_is_found(header):
    with pytest.raises(graphlib.CycleError):
        check({"a": "import b", "b": f"{header}:\n    from a import x"})
