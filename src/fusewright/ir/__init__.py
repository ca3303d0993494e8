"""The compiler's intermediate representation: a `Fusion`, its tensors, and their axes."""

from fusewright.ir.axis import IterDomain, Merge, Parallel, Resize, Split
from fusewright.ir.dtypes import DType
from fusewright.ir.fusion import Fusion
from fusewright.ir.nodes import Expr, Val
from fusewright.ir.scalar import Scalar
from fusewright.ir.tensor import Memory, TensorView

__all__ = [
    "DType",
    "Expr",
    "Fusion",
    "IterDomain",
    "Memory",
    "Merge",
    "Parallel",
    "Resize",
    "Scalar",
    "Split",
    "TensorView",
    "Val",
]
