"""Finds the code that reads a frame, and so would notice that a function has been rewritten.

A function that looks at frames or changes its own is not split. One whose variables may be looked
up by name is, but computes and keeps them all.
"""

from __future__ import annotations

import ast
import re
from types import FunctionType
from typing import Any

from fusewright.frontends.numpy.regions.source import codes_in

_OF_FRAMES = "_getframe breakpoint currentframe embed exec extract_stack f_back f_locals set_trace"

# These read their caller's variables by name, as `frame.query("a > @limit")` does.
_INSPECTORS = "dir dmatrices dmatrix eval evaluate from_formula get_ipython locals query vars"
_MODELS = "gee glm gls glsar logit mixedlm mnlogit ols probit quantreg rlm wls"  # Of a formula.
_READERS = "copy", "get", "items", "keys", "values"

_WORD = re.compile(r"[^\W\d]\w*")


def sees_the_rewriting(function: FunctionType, node: Any) -> bool:
    if _looks_at_frames(_names_in(function)):
        return True
    pairs = ((x, child) for x in ast.walk(node) for child in ast.iter_child_nodes(x))
    return any(_is_namespace(child) and _may_change(parent) for parent, child in pairs)


def names_looked_up(function: FunctionType, node: Any) -> set[str]:
    """Those of its variables that other code may ask its frame for, and more."""
    calls = [x for x in ast.walk(node) if isinstance(x, ast.Call)]
    spelled = {getattr(x, "id", None) or getattr(x, "arg", None) or "" for x in ast.walk(node)}
    helpers = (function.__globals__.get(name) for name in _names_in(function))
    if any(map(_inspects, calls)) or any(map(_inspects_its_caller, helpers)):
        code = function.__code__
        return spelled.union(code.co_varnames, code.co_cellvars, code.co_freevars)
    texts = (x.value for x in ast.walk(node) if type(x) is ast.Constant and type(x.value) is str)
    formulas = (text for text in texts if "~" in text or "@" in text)
    # `np.bmat` takes a table of variables.
    tables = (x for call in calls for x in _literals(call) if spelled.issuperset(_WORD.findall(x)))
    return {word for text in (*formulas, *tables) for word in _WORD.findall(text)}


def _names_in(function: FunctionType) -> set[str]:
    codes = function.__code__, *codes_in(function.__code__)
    return {name for code in codes for name in code.co_names}


def _looks_at_frames(names: set[str]) -> bool:
    return not names.isdisjoint(_OF_FRAMES.split()) or {"inspect", "stack"} <= names


def _inspects_its_caller(helper: Any) -> bool:
    if type(helper) is not FunctionType:
        return False
    names = _names_in(helper)
    keywords = (x for x in helper.__code__.co_consts if type(x) is tuple)
    goes_up = any("level" in x for x in keywords) and not names.isdisjoint(_INSPECTORS.split())
    return goes_up or "f_locals" in names


def _inspects(call: ast.Call) -> bool:
    name = getattr(call.func, "id", None) or getattr(call.func, "attr", None)
    if name in _MODELS.split() and not any("~" in x for x in _literals(call)):
        return len(call.args) + len(call.keywords) > 1
    return name in _INSPECTORS.split() and not (name in ("vars", "dir") and call.args)


def _is_namespace(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name("locals" | "vars"), [], []):
            return True
    return False


def _may_change(user: ast.AST) -> bool:
    """Whether the node that has `locals()` for an operand may change it, or keep it for that."""
    match user:
        case ast.Subscript(ctx=context):
            return type(context) is not ast.Load
        case ast.Attribute(attr=name):
            return name not in _READERS
    return isinstance(user, ast.Assign | ast.AnnAssign | ast.NamedExpr)


def _literals(call: ast.Call) -> list[str]:
    arguments = *call.args, *(keyword.value for keyword in call.keywords)
    return [x.value for x in arguments if type(x) is ast.Constant and type(x.value) is str]
