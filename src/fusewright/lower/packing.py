"""A packed tensor is computed on whole tiles, so that a product's innermost loops have no guards.

Its storage has room for the holes of a last, partial tile. The copy that packs an operand fills
them with zeros. What reads only packed tensors then needs to know only whether a tile is empty.
"""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.analysis.poly import Variable, variables_of
from fusewright.lower.guards import extremes
from fusewright.lower.statements import Statement


def fill_tiles(statements: Sequence[Statement]) -> None:
    """Weaken the guards of the packed statements, and note the holes that they have to fill."""
    packed = [each for each in statements if each.tensor.packing is not None]
    tile = {x for each in packed for x in each.levels if x.is_unrolled}
    inside = {x for level in tile for x in level.variables} | {x.lane for x in packed if x.lane}
    for statement in packed:
        _fill(statement, inside)


def _fill(statement: Statement, inside: set[Variable]) -> None:
    stage, guards = statement.stage, []
    exposed = variables_of(
        index for read in stage.reads if read.tensor.packing is None for index in read.position
    )
    for guard in statement.guards:
        inner = guard.variables & inside & stage.kept
        is_exposed = bool(inner & exposed)
        span = extremes(guard, guard.variables - inner)
        if span is None or (is_exposed and stage.reduced):
            guards.append(guard)
        else:
            guards += [span[1]] * (span[1].constant is None)
            statement.holes += [guard] * is_exposed
    statement.guards = list(dict.fromkeys(guards))
