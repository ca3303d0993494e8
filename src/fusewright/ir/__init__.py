"""The compiler's intermediate representation, and the queries and rewrites that stages share.

A `Fusion` holds tensors, their axes and scalars, and `ops` adds to one. No query recurses, and each
visits a shared part once. Lists come in a fixed order, without repeats. A bad argument, such as a
node of another fusion, raises `ValueError`.

Making one:

    core          the nodes
    ops           builds each op
    reshape       finds the splits and merges of a reshape
    op_table      the elementwise ops
    products      matmul and attention as reductions
    library_calls the functions of NumPy's that passes call

Working on one:

    queries       answer questions about nodes
    rewrite       replaces and copies them

Looking at the whole:

    legality      the rules of packing, streaming, staggering, masks and bounds
    verification  checks the invariants
    evaluation    runs it in NumPy
    serialization writes it as text, and reads that
    arrays        reads sizes off real arrays, and takes views of them
"""

from fusewright.ir import ops
from fusewright.ir.core.axis import IterDomain, Merge, Parallel, Resize, Split
from fusewright.ir.core.dtypes import DType
from fusewright.ir.core.exprs import (
    Broadcast,
    Cast,
    Copy,
    Elementwise,
    Expand,
    Full,
    Gather,
    GroupedReduction,
    HostOp,
    IndexSelect,
    Iota,
    Matmul,
    Pad,
    Reduction,
    Reshape,
    Scan,
    Scatter,
    SegmentBoundary,
    Select,
    Slice,
    Squeeze,
    TensorOp,
    View,
    Welford,
)
from fusewright.ir.core.fusion import Fusion
from fusewright.ir.core.layout import Layout
from fusewright.ir.core.nodes import Expr, Val
from fusewright.ir.core.permutations import (
    allocation_order,
    find_permutation,
    normalize_permutation,
    permutation_from_moves,
    permute,
)
from fusewright.ir.core.scalar import Scalar
from fusewright.ir.core.tensor import Memory, TensorView
from fusewright.ir.evaluation import evaluate
from fusewright.ir.queries.coverage import check_equivalent, compare_domains, diff_domain
from fusewright.ir.queries.definitions import (
    is_computable,
    is_pure,
    is_self_dependent,
    is_size,
    is_stride,
    op_count,
)
from fusewright.ir.queries.domains import (
    dynamic_tensors,
    has_default_layout,
    is_forward_scheduled,
    is_resized,
    loop_derives_from_logical,
    vector_width,
)
from fusewright.ir.queries.indirect import (
    indexed_input_axis,
    indexed_output_axis,
    is_lookup_index,
    is_lookup_table,
    is_read_indirectly,
    is_squeezed,
    is_written_indirectly,
)
from fusewright.ir.queries.kinds import (
    cast_widths,
    has_uniform_outputs,
    is_plain_copy,
    is_pointwise,
    is_reduction,
    is_segment_boundary,
    is_used_by,
    ops_of,
    reduction_init,
    reductions,
    reshapes,
)
from fusewright.ir.queries.neighbours import (
    consumers,
    first_tensor,
    input_tensors,
    output_tensors,
    producers,
    siblings,
    tensors_of,
)
from fusewright.ir.rewrite.rebuilding import replace_operand, replace_outputs
from fusewright.ir.rewrite.rewriting import replace_all_uses, rfactor, substitute, substituted
from fusewright.ir.verification import verify

__all__ = [
    "Broadcast",
    "Cast",
    "Copy",
    "DType",
    "Elementwise",
    "Expand",
    "Expr",
    "Full",
    "Fusion",
    "Gather",
    "GroupedReduction",
    "HostOp",
    "IndexSelect",
    "Iota",
    "IterDomain",
    "Layout",
    "Matmul",
    "Memory",
    "Merge",
    "Pad",
    "Parallel",
    "Reduction",
    "Reshape",
    "Resize",
    "Scalar",
    "Scan",
    "Scatter",
    "SegmentBoundary",
    "Select",
    "Slice",
    "Split",
    "Squeeze",
    "TensorOp",
    "TensorView",
    "Val",
    "View",
    "Welford",
    "allocation_order",
    "cast_widths",
    "check_equivalent",
    "compare_domains",
    "consumers",
    "diff_domain",
    "dynamic_tensors",
    "evaluate",
    "find_permutation",
    "first_tensor",
    "has_default_layout",
    "has_uniform_outputs",
    "indexed_input_axis",
    "indexed_output_axis",
    "input_tensors",
    "is_computable",
    "is_forward_scheduled",
    "is_lookup_index",
    "is_lookup_table",
    "is_plain_copy",
    "is_pointwise",
    "is_pure",
    "is_read_indirectly",
    "is_reduction",
    "is_resized",
    "is_segment_boundary",
    "is_self_dependent",
    "is_size",
    "is_squeezed",
    "is_stride",
    "is_used_by",
    "is_written_indirectly",
    "loop_derives_from_logical",
    "normalize_permutation",
    "op_count",
    "ops",
    "ops_of",
    "output_tensors",
    "permutation_from_moves",
    "permute",
    "producers",
    "reduction_init",
    "reductions",
    "replace_all_uses",
    "replace_operand",
    "replace_outputs",
    "reshapes",
    "rfactor",
    "siblings",
    "substitute",
    "substituted",
    "tensors_of",
    "vector_width",
    "verify",
]
