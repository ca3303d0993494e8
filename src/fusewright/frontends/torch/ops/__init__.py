"""The lowerings of ATen ops to the IR, and the choice of decompositions.

registry  says how a lowering is written
basic     has the first few
"""

from typing import Any

from fusewright.frontends.torch.ops import basic  # noqa: F401
from fusewright.frontends.torch.ops.registry import LOWERINGS

__all__ = ["LOWERINGS", "decompositions"]


def decompositions() -> dict[Any, Any]:
    """The ops that AOTAutograd writes as other ops."""
    return {}
