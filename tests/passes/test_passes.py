"""What each pass removes and what it must leave, on fusions built op by op."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from fusewright import ir
from fusewright.ir import DType, evaluate, ops, verify
from fusewright.ir.arrays import bind_symbols
from fusewright.ir.core.callee import Callee
from fusewright.ir.core.fusion import Write
from fusewright.ir.reshape import plan_reshape
from fusewright.passes import simplify
from tests.frontends.compare import integers, uniform
from tests.ir.fusions import blank, for_arrays

apply = ops.elementwise
X, Y = uniform(4, 4), uniform(4, 4, seed=1)


def simplified(build, *arrays):
    """The names of the ops that are left. The results must have the same bits as before."""

    def results():
        verify(fusion)
        return [(x.dtype, x.shape, x.tobytes()) for x in evaluate(fusion, arrays)]

    fusion, *inputs = for_arrays(*arrays)
    made = build(*inputs)
    for tensor in made if isinstance(made, list) else [made]:
        fusion.add_output(tensor)
    before = results()
    simplify(fusion)
    assert not fusion.shapes.equalities
    assert results() == before
    assert len(set(fusion.outputs)) == len(fusion.outputs)
    return " ".join(op.name for op in fusion.ops)


@pytest.mark.parametrize("is_pure", [True, False])
def test_only_pure_host_calls_are_merged(is_pure):
    counter = itertools.count()

    class Draw(Callee):
        def __call__(self, x):
            return np.full_like(x, next(counter))

    Draw.is_pure, draw = is_pure, Draw()
    fusion, x = for_arrays(X)
    (first,), (second,) = (
        ops.host_call(fusion, "draw", draw, [x], [(x.dtype, x.shape)]) for _ in "12"
    )
    fusion.add_output(apply("subtract", second, first))
    simplify(fusion)
    assert ir.is_pure(fusion.outputs[0]) == is_pure
    np.testing.assert_array_equal(abs(evaluate(fusion, [X])[0]), 0 if is_pure else 1)


def filled(x, number, shape=None):
    return ops.full(x.shape if shape is None else shape, x.fusion.constant(number, x.dtype))


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda x: apply("sqrt", apply("add", filled(x, 1), filled(x, 2))), "full"),
        (lambda x: apply("divide", filled(x, 1), filled(x, -0.0)), "full"),
        (lambda x: apply("less", filled(x, np.nan), filled(x, 1)), "full"),
        (lambda x: ops.cast(ops.cast(filled(x, -2.7), DType.INT8), DType.UINT64), "full"),
        (lambda x: ops.select(ops.broadcast(ops.permute(filled(x, 3), [1, 0]), [0]), 1, 2), "full"),
        (lambda x: apply("subtract", apply("exp", filled(x, 1)), x), "subtract"),
        (lambda x: apply("add", x, filled(x, 1, [1, 1])), "add"),
        # The constant gives the shape, and a sum of constants depends on the size.
        (
            lambda x: apply("add", ops.broadcast(x, [0]), filled(x, 1, [3, 1, 1])),
            "broadcast full add",
        ),
        (lambda x: ops.reduce("sum", filled(x, 2), [0]), "full sum"),
        # These change -0.0 and the infinities.
        (lambda x: apply("add", x, filled(x, 0)), "add"),
        (lambda x: apply("multiply", x, filled(x, 0)), "multiply"),
    ],
)
def test_folding(build, expected):
    assert simplified(build, X) == expected


def test_a_fill_that_is_known_only_at_run_time_becomes_a_scalar_operand():
    def build(x):
        return apply("add", x, ops.full(x.shape, x.shape[0]))

    assert simplified(build, integers(5)) == "add"


@pytest.mark.parametrize("dtype", DType, ids=str)
def test_folding_wraps_and_rounds_in_the_dtype(dtype):
    def build(x):
        return apply("multiply", filled(x, 101), filled(x, 103))

    assert simplified(build, np.ones(3, dtype.numpy)) == "full"


def test_any_two_permutes_are_one_or_none():
    x = uniform(2, 3, 4)
    for p, q in itertools.product(itertools.permutations(range(3)), repeat=2):
        left = simplified(lambda x, p=p, q=q: apply("exp", ops.permute(ops.permute(x, p), q)), x)
        assert left == ("exp" if x.transpose(p).transpose(q).shape == x.shape else "copy exp")


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda x: ops.copy(ops.copy(x)), ""),
        (lambda x: ops.squeeze(ops.broadcast(x, [0, 3]), [0, 3]), ""),
        (lambda x: ops.broadcast(ops.squeeze(x, [1]), [1]), ""),
        (lambda x: ops.broadcast(ops.squeeze(x, [1]), [0]), "squeeze broadcast"),
        (lambda x: ops.squeeze(ops.broadcast(x, [0, 3]), [0]), "broadcast squeeze"),
        (lambda x: ops.copy(ops.segment_boundary(ops.copy(x))), "segment_boundary"),
    ],
)
def test_cancelling(build, expected):
    assert simplified(lambda x: apply("exp", build(x)), uniform(3, 1)) == f"{expected} exp".strip()


def extremes(dtype):
    """Values that any type with less range or precision would change."""
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.is_inexact:
        info = ml_dtypes.finfo(dtype.part.numpy)
        reals = [-0.0, float(info.min), float(info.smallest_subnormal), 1 + float(info.eps)]
        return np.array(reals + [1j] * dtype.is_complex, dtype.numpy)
    info = np.iinfo(dtype.numpy)
    return np.array([info.min, info.max, info.max - 1, 2], dtype.numpy)


@pytest.mark.parametrize("dtype", DType, ids=str)
@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
def test_a_round_trip_of_casts_goes_only_if_nothing_is_lost(dtype):
    values = extremes(dtype)
    for other in [other for other in DType if other is not dtype]:
        with np.errstate(all="ignore"):
            is_lossless = values.astype(other.numpy).tolist() == values.tolist()
        left = simplified(lambda x, other=other: ops.cast(ops.cast(x, other), dtype), values)
        assert left == ("copy" if is_lossless else "cast cast"), other


@pytest.mark.parametrize(
    ("dtypes", "expected"),
    [
        ("int8 int32 float32", "cast"),
        ("int32 float64 float32", "cast"),
        ("float32 float64 bool", "cast"),
        ("int8 int16 int32 int64 int8", "copy"),
        ("int32 float32 float64", "cast cast"),
        ("int64 float64 float32", "cast cast"),
        ("int8 uint8 int32", "cast cast"),
        ("int32 bool int64", "cast cast"),
    ],
)
def test_chains_of_casts(dtypes, expected):
    first, *others = map(DType, dtypes.split())

    def build(x):
        for dtype in others:
            x = ops.cast(x, dtype)
        return x

    assert simplified(build, extremes(first)) == expected


def window(x, start, step=1):
    return ops.slice_(x, [ops.Window(start, step, 2), None])


def padded(x, before):
    return ops.pad(x, [(before, x.shape[0] + 2), None], x.fusion.constant(0, x.dtype))


def reshaped(x, *shape):
    return ops.reshape(x, *plan_reshape((4, 4), shape))


def times(x, number):
    return apply("multiply", x, x.fusion.constant(number, x.dtype))


UNLIKE = [
    lambda x, y: apply("subtract", x, y),
    lambda x, y: apply("subtract", y, x),
    lambda x, y: apply("divide", x, y),
    lambda x, y: times(x, 0.0),
    lambda x, y: times(x, -0.0),
    lambda x, y: times(x, np.nan),
    lambda x, y: ops.cast(x, DType.FLOAT32),
    lambda x, y: ops.cast(x, DType.INT32),
    lambda x, y: ops.reduce("sum", x, [0]),
    lambda x, y: ops.reduce("sum", x, [1]),
    lambda x, y: ops.reduce("max", x, [1]),
    lambda x, y: ops.welford(x, [1])[0],
    lambda x, y: ops.welford(x, [1])[1],
    lambda x, y: ops.permute(ops.broadcast(x, [0]), [0, 2, 1]),
    lambda x, y: ops.permute(ops.broadcast(x, [0]), [2, 1, 0]),
    lambda x, y: ops.expand(ops.broadcast(x, [0]), [2, None, None]),
    lambda x, y: ops.expand(ops.broadcast(x, [0]), [3, None, None]),
    lambda x, y: ops.broadcast(x, [1]),
    lambda x, y: window(x, 0),
    lambda x, y: window(x, 1),
    lambda x, y: window(x, 1, 2),
    lambda x, y: padded(x, 0),
    lambda x, y: padded(x, 1),
    lambda x, y: reshaped(x, 2, 8),
    lambda x, y: reshaped(x, 8, 2),
    lambda x, y: ops.select(x, 0, 1),
    lambda x, y: ops.select(x, 1, 1),
    lambda x, y: ops.select(x, 1, 2),
    lambda x, y: ops.gather(x, ops.cast(y, DType.INT8), 0),
    lambda x, y: ops.gather(x, ops.cast(y, DType.INT8), 1),
    lambda x, y: ops.matmul(x, y),
    lambda x, y: ops.matmul(y, x),
    lambda x, y: ops.iota(x.fusion, 3),
    lambda x, y: ops.iota(x.fusion, 4),
    lambda x, y: filled(x, 1, [3]),
    lambda x, y: filled(x, 1, [4]),
    lambda x, y: ops.host_call(x.fusion, "f", np.sort, [x], [(x.dtype, x.shape)])[0],
    lambda x, y: ops.host_call(x.fusion, "f", np.flip, [x], [(x.dtype, x.shape)])[0],
]


def test_equal_ops_are_computed_once_and_no_others_are_confused():
    once = simplified(lambda x, y: [build(x, y) for build in UNLIKE], X, Y).split()
    twice = simplified(lambda x, y: [build(x, y) for build in UNLIKE * 2], X, Y).split()
    assert sorted(twice) == sorted(once + ["copy"] * len(UNLIKE))


def test_one_pass_exposes_work_to_another():
    def build(x):
        hidden = ops.permute(ops.permute(ops.copy(x), [1, 0]), [1, 0])
        four = apply("add", filled(x, 2), filled(x, 2))
        return apply(
            "add", apply("exp", times(x, 4)), apply("exp", apply("multiply", hidden, four))
        )

    assert simplified(build, X) == "multiply exp add"


@pytest.mark.parametrize(
    ("op", "numbers", "is_shared"),
    [
        ("tanh", (2.0, 2.0), True),
        ("tanh", (np.nan, np.nan), True),
        ("tanh", (2.0, 3.0), False),
        ("tanh", (0.0, -0.0), False),
        ("negative", (2.0, 2.0), False),
    ],
)
def test_scalars_are_taken_to_be_equal_only_to_save_costly_work(op, numbers, is_shared):
    fusion, x = for_arrays(X)
    scalars = tuple(fusion.add_scalar_input(x.dtype) for _ in numbers)
    fusion.add_output(apply("add", *(apply(op, apply("multiply", x, s)) for s in scalars)))
    fusion.shapes.examples = bind_symbols(fusion, [X, *numbers])
    simplify(fusion)
    assumptions = fusion.shapes.equalities
    assert (list(assumptions), len(fusion.ops)) == (([scalars], 3) if is_shared else ([], 5))


def test_dead_code_leaves_the_uses_but_what_can_fail_or_is_written_stays():
    fusion, x, i = for_arrays(X, integers(3))
    apply("exp", apply("negative", x))
    ops.index_select(x, i, 0)
    ops.matmul(x, x)
    fusion.add_write(destination := window(x, 0), value := filled(x, 1, [2, 1]))
    simplify(fusion)
    verify(fusion)
    assert [op.name for op in fusion.ops] == ["full", "check_index"]
    assert (ir.consumers(x), fusion.writes) == ([destination], [Write(destination, value)])


def test_a_write_of_an_input_still_sees_it_as_it_was():
    fusion, x, y = for_arrays(X, Y)
    fusion.add_write(x, ops.copy(y))
    fusion.add_write(y, ops.copy(x))
    simplify(fusion)
    assert [op.name for op in fusion.ops] == ["copy", "copy"]


def test_equal_outputs_keep_their_own_layouts():
    fusion, x = blank(2)
    for order in ([1, 0], [0, 1], None):
        fusion.add_output(apply("exp", x), order)
    simplify(fusion)
    assert [out.memory_order for out in fusion.outputs] == [(1, 0), (0, 1), (0, 1)]
    assert [op.name for op in fusion.ops] == ["exp", "copy", "copy"]


def test_deep_chains():
    def build(x):
        ends = [x, x]
        for _ in range(1000):
            ends = [ops.permute(apply("negative", ops.copy(end)), [0, 1]) for end in ends]
        return apply("add", *ends)

    assert simplified(build, X) == "negative " * 1000 + "add"
