"""The sources that are one step simpler than a given one: statements first, then expressions."""

import ast


def simpler_sources(source):
    tree = ast.parse(source)
    places = [
        (node, field, value)
        for node in ast.walk(tree)
        for field, value in ast.iter_fields(node)
        if field not in ("targets", "target", "func")
    ]
    for edits in _statement_edits, _expression_edits:
        for node, field, value in places:
            for replacement in edits(node, field, value):
                setattr(node, field, replacement)
                text = ast.unparse(tree)
                setattr(node, field, value)
                if text != source:
                    yield text


def _statement_edits(node, field, block):
    if field in ("body", "orelse", "finalbody") and isinstance(block, list):
        for at, statement in reversed(list(enumerate(block))):
            inner = [getattr(statement, name, []) for name in ("body", "orelse")]
            for others in [], *filter(None, inner):
                yield [*block[:at], *others, *block[at + 1 :]] or [ast.Pass()] * (field == "body")


def _expression_edits(node, field, value):
    if isinstance(value, ast.expr):
        yield from _simpler(value)
    elif isinstance(value, list):
        for at, item in enumerate(value):
            if isinstance(node, ast.Tuple) or isinstance(item, ast.arg):
                yield [*value[:at], *value[at + 1 :]]
            if isinstance(item, ast.expr):
                yield from ([*value[:at], each, *value[at + 1 :]] for each in _simpler(item))


def _simpler(node):
    if isinstance(node, ast.Constant | ast.Name | ast.Slice | ast.JoinedStr | ast.FormattedValue):
        return
    yield ast.Constant(1)
    for child in ast.iter_child_nodes(node):
        is_callee = child is getattr(node, "func", None)
        if isinstance(child, ast.expr) and not is_callee and not isinstance(child, ast.Slice):
            yield child
