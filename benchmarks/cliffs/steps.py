"""A program is a chain of steps, each of which takes the array `y` and leaves another in `y`."""

from typing import NamedTuple


class Step(NamedTuple):
    """`text` may hold `{axis}`, which is one of y's, `{n}`, a width, and `{k}`, a small number.

    The `operands` and `flops` are expressions of those, of y's `shape` and of its `size`.
    """

    text: str
    operands: tuple[tuple[str, str], ...]
    kinds: str
    """Those of the dtypes that it takes."""
    rank: int
    """The least."""
    flops: str


def step(text, kinds="fi", rank=1, flops="0", **operands):
    """A `text` of one expression is assigned to `y`."""
    is_expression = " = " not in text and "; " not in text
    return Step(f"y = {text}" if is_expression else text, (*operands.items(),), kinds, rank, flops)


def each(pattern, names, *args, **options):
    return [step(pattern.replace("@@", name), *args, **options) for name in names.split()]


SAME, ROW = "like(*shape)", "like(shape[-1])"
KEPT = "like(*shape[:axis], 1, *shape[axis + 1 :])"
MASK = "mask(*shape)"
WEIGHTS, TURNED = "weights(shape[-1], n)", "weights(n, shape[-1])"
