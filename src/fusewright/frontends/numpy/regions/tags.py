"""What the rewriting adds to a syntax tree: tags on its nodes, and names that no user can spell.

$7        a temporary                    $r7       the routine of a region, or None
$_x       the cell of the variable x     $e7       what a call site passes its callee through
$         the verdict of a region        $l7       as `$r7`, for the site of a loop
$plain    one of `frames.HELPERS`
"""

from __future__ import annotations

import ast
import re
from enum import Enum
from typing import Any, TypeVar

_Node = TypeVar("_Node", bound=ast.AST)

TEMPORARY = re.compile(r"\$(\d+)")
REGION = re.compile(r"\$r(\d+)")
LOOP = re.compile(r"\$l(\d+)")
CALL_SITE = re.compile(r"\$e(\d+)")


class Tag(Enum):
    """Each is kept in its node, so that a copy has it too."""

    REAL = "a statement that runs in the real frame, and is in no region"
    RELEASE = "an assignment that frees temporaries"
    BOUND = "a name that cannot fail to have a value"
    LAST_USE = "a read of a temporary, which then need not keep its value alive"
    WRITTEN_BODY = "of a loop, its body before any break in it was isolated"
    STACK_LEVEL = "of a call that blames a caller, the keyword or position that counts frames"
    CALL_SITE = "of a call at a break, its number"
    WRITTEN_LOOP = "of the `if True` around a loop that has been split, that loop as it was"
    LOOP = "of the same `if`, and of the statement that tries the loop, the number of its site"
    TAIL = "a `return` that gives the verdict of a loop's site, and no result"
    REGION = "of the statement that tries a region, its number"

    def put(self, node: _Node, value: Any = True) -> _Node:
        vars(node)[self.name] = value
        return node

    def remove(self, node: _Node) -> _Node:
        vars(node).pop(self.name, None)
        return node

    def is_on(self, node: ast.AST) -> bool:
        return self.name in vars(node)

    def of(self, node: ast.AST) -> Any:
        """None if the node does not have it."""
        return vars(node).get(self.name)


def is_ours(name: str) -> bool:
    return name.startswith("$")
