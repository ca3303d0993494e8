"""What the function of a host call declares about itself."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class Callee:
    """A base for such functions. Its defaults also hold for a plain Python function."""

    __slots__ = ()

    @staticmethod
    def of(function: object) -> Callee:
        return function if isinstance(function, Callee) else Callee()

    @property
    def is_pure(self) -> bool:
        """Whether equal operands give equal results, and it changes nothing. It may fail."""
        return True

    @property
    def in_place(self) -> Callable[..., Any] | None:
        """A variant that makes the first operand itself the result, or fails with no change."""
        return None

    @property
    def ends_with_token(self) -> bool:
        """Whether its last result holds nothing. The next call takes that, to keep their order."""
        return False

    @property
    def has_dynamic_shape(self) -> bool:
        """Whether the shape of a result can depend on the values in the operands."""
        return False
