"""Bounds the work that one call may cause in the compiler. Internal.

Each stage pays for a piece of work before it does it, at the prices below. They are microseconds,
measured once, and no clock is read: the same call meets the same end on every machine, whatever
the disk cache holds. Where no budget is open, as under `strict=True`, all is free.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass

# Tracing. The first two are charged only when a function is traced again.
TRACE = 1000
RETRACED_OP = 60  # Recorded afresh, and looked up.
BYTECODE = 10  # An instruction of a function that is cloned.
ITEM = 4  # Of a list or a tuple that is given to NumPy.
IDLE_CALL = 3  # A call of the tracer's that records nothing.
GUARD = 70  # With its translation.
AXIS = 50  # Of an array from outside: its size, and the assumptions on that.
WRITTEN_ARRAY = 120  # The search for those that it overlaps.
SAMPLED_OP = 40
NUMPY_CALL = 0.7
SCALAR_CALL = 0.07  # NumPy's, on one element.
ELEMENT = 0.0005  # NumPy goes over it.

# Compiling.
OP = 190  # From the tape to a segment.
STAGE = 30
RECIPE = 15  # One element that a stage computes.
TRANSFORM = 70  # An index is carried through a slice, or a split or a merge of a reshape.
KERNEL = 10_000
KERNEL_OP = 450  # Scheduled and lowered.
CODE_LINE = 65  # Of LLVM IR, written and compiled.

# Binding a program to the sizes of a call.
ARGUMENT = 8
STEP = 170  # Planned, written and translated.

ALLOWANCE = 5e6
"""What any call may spend."""

REPAYMENT = 30
"""It may also spend so many times what NumPy would."""

CEILING = 30e6
"""It may never spend more. The compiler holds some 20 MB for each second of its work."""

Refusal = Callable[[], BaseException]


@dataclass(slots=True, eq=False)
class Budget:
    numpy_time: Callable[[], float]
    """An estimate, which may grow. It is asked for only when the rest is spent."""
    refusal: Refusal
    spent: float = 0
    allowed: float = 0
    _refused: Refusal | None = None  # The traced function may have caught it, so it comes again.

    def foresee(self, price: float, refusal: Refusal | None = None) -> None:
        """Raise the refusal if work at this price could not be paid for."""
        if self._refused:
            raise self._refused()
        if (needed := self.spent + price) <= max(ALLOWANCE, self.allowed):
            return
        self.allowed = min(ALLOWANCE + REPAYMENT * self.numpy_time(), CEILING)
        if 1.02 * needed > self.allowed:  # With no margin it might be asked again at every step.
            self._refused = refusal or self.refusal
            raise self._refused()


_OPEN: ContextVar[Budget | None] = ContextVar("budget", default=None)


@contextlib.contextmanager
def charging(budget: Budget | None) -> Iterator[None]:
    """Have this thread's work paid from `budget`."""
    token = _OPEN.set(budget)
    try:
        yield
    finally:
        _OPEN.reset(token)


@dataclass(slots=True, eq=False)
class Bill:
    """What a piece of work asks of any budget. The disk cache keeps it with the result."""

    spent: float = 0
    needed: float = 0
    is_refused: bool = False


_BILL: ContextVar[Bill | None] = ContextVar("bill", default=None)


@contextlib.contextmanager
def billing(bill: Bill) -> Iterator[None]:
    """Add this thread's work to `bill`, whether or not a budget is open."""
    token = _BILL.set(bill)
    try:
        yield
    finally:
        _BILL.reset(token)


def spend(price: float) -> None:
    foresee(price)
    for account in _OPEN.get(), _BILL.get():
        if account:
            account.spent += price


def foresee(price: float, refusal: Refusal | None = None) -> None:
    """Give up now, if work that is sure to come could not be paid for."""
    bill = _BILL.get() or Bill()
    bill.needed = max(bill.needed, bill.spent + price)
    if budget := _OPEN.get():
        bill.is_refused = True
        budget.foresee(price, refusal)
        bill.is_refused = False
