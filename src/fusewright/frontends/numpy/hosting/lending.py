"""Decides, once the tape is complete, which large arguments a host function gets without a copy.

A read-only view does not stop LAPACK or other native code. A change through it reaches the caller,
as it does in NumPy, but a kernel may read the array at any time before or after the call. So an
array stays shared only if the host functions that share it are its sole readers.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator

from fusewright.frontends.numpy.abandon import Wasteful
from fusewright.frontends.numpy.hosting.host_calls import HostFunction
from fusewright.frontends.numpy.hosting.loans import Loan, is_large
from fusewright.frontends.numpy.record.journal import Kind
from fusewright.frontends.numpy.record.tape import VIEWS, Tape

_MAX_COPIES = 8


def settle_loans(tape: Tape, strict: bool) -> None:
    """Unless it is `strict`, give up on copying one large value again and again."""
    if not any(map(_loans, tape.kinds)):
        return
    viewed: dict[int, int] = {}  # For a view, the value that it is of.
    read: set[int] = set()
    lent: list[tuple[int, Loan, int]] = []
    for at, token in enumerate(tape.tokens):
        kind, operands, _ = tape.op(at)
        if kind.function in VIEWS:
            viewed[at] = viewed.get(operands[0], operands[0])
            continue
        for loan, ref in _with_loans(kind, operands):
            if loan:
                lent.append((token, loan, ref))
            if not (loan and loan.is_shared):
                read.add(viewed.get(ref, ref))

    copies = Counter[int]()
    for token, loan, ref in lent:
        if viewed.get(ref, ref) in read:
            tape.kinds[token] = _with_copy(tape.kinds[token], loan.index)
            copies[ref] += is_large(tape.size_of(ref) * tape.value(ref).dtype.itemsize)
    if not strict and max(copies.values(), default=0) > _MAX_COPIES:
        raise Wasteful("would copy a large array for each of many calls of a host function")


def _loans(kind: Kind) -> tuple[Loan, ...]:
    """Those of a call of the user's function."""
    function = call.callee if (call := kind.host_call) else None
    return function.loans if type(function) is HostFunction and function.keeps_results else ()


def _with_loans(kind: Kind, operands: list[int]) -> Iterator[tuple[Loan | None, int]]:
    """The tensors that an op reads, each with its loan if it has one."""
    loans = {loan.index: loan for loan in _loans(kind)}
    if not loans or not (call := kind.host_call):
        return ((None, ref) for ref in operands)
    tensors = [index for index, form in enumerate(call.operands) if form.units is not None]
    return zip(map(loans.get, tensors), operands, strict=True)


def _with_copy(kind: Kind, index: int) -> Kind:
    loans = [
        dataclasses.replace(x, is_shared=False) if x.index == index else x for x in _loans(kind)
    ]
    call = kind.host_call
    assert call
    callee = dataclasses.replace(call.callee, loans=tuple(loans))
    return kind._replace(pattern=tuple(call._replace(callee=callee)))
