"""The values that one number of a loop's body takes, in each iteration."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fusewright.frontends.numpy.record.numbers import Numbers
from fusewright.frontends.numpy.record.sizes import Size
from fusewright.frontends.numpy.record.symbols import Variable, current_number, example_number
from fusewright.frontends.numpy.rolling.flow import Irregular
from fusewright.ir import DType
from fusewright.ir.core.dtypes import Array


class Column(NamedTuple):
    dtype: DType
    steady: Any
    """The one number of all the iterations, which may be symbolic."""
    values: Array | None = None
    """Or else a constant for each, which goes into a table."""

    @property
    def key(self) -> tuple[DType, bytes]:
        return self.dtype, b"" if self.values is None else self.values.tobytes()


def column_of(entries: list[Any], dtype: DType, numbers: Numbers) -> Column:
    """What goes into a table is specialized. Raises `Irregular` if that is volatile."""
    if not {Size, Variable}.isdisjoint(map(type, entries)):
        distinct = list(map(current_number, {id(x): x for x in entries}.values()))
        if len(distinct) == 1 or _are_equal_sizes(distinct):
            return Column(dtype, current_number(distinct[0]))
        if any(type(x) is Variable and x.symbol.is_volatile for x in distinct):
            raise Irregular
        for number in distinct:
            if type(number) is Variable:
                numbers.specialize(number.symbol)
            elif type(number) is Size:
                int(number)
        entries = list(map(example_number, entries))
    values = np.array(entries, dtype.numpy)
    if values.tobytes() == values[:1].tobytes() * len(values):
        return Column(dtype, values[0].item())
    return Column(dtype, None, values)


def _are_equal_sizes(numbers: list[Any]) -> bool:
    """Only a yes is assumed."""
    if not {Size, int}.issuperset(map(type, numbers)) or len(set(map(example_number, numbers))) > 1:
        return False
    return all(number == numbers[0] for number in numbers)
