"""Hand schedules from end to end. What one tensor's methods refuse is in `ir/test_tensor.py`."""

import numpy as np
import pytest

import fusewright as fw
from fusewright.ir import Memory, Parallel
from fusewright.schedule import inline_at, inline_most, propagate, recompute
from tests.frontends.compare import compare, from_source, uniform

BLOCK, UNROLL, VECTOR = Parallel.BLOCK_X, Parallel.UNROLL, Parallel.VECTOR

CHAIN = "np.exp(x) + y"
ROW_SUMS = "np.exp(x).sum(1)"
SOFTMAX = "e = np.exp(x); e / e.sum(1, keepdims=True)"


class Named:
    """A fusion's first input and output, and each other tensor under the name of its op."""

    def __init__(self, fusion):
        vars(self).update({op.name: op.output for op in fusion.ops})
        self.fusion, self.x, self.out = fusion, fusion.inputs[0], fusion.outputs[0]


def scheduled(source, step):
    return fw.jit(from_source(source), strict=True, schedule=lambda fusion: step(Named(fusion)))


def traced(source):
    return Named(fw.trace(from_source(source), uniform(6, 10), uniform(10)))


def everywhere(reference):
    propagate(reference)
    inline_most(reference.fusion)


def flat(tensor):
    return tensor.merge(0).split(0, 16).parallelize(0, BLOCK).parallelize(1, VECTOR)


def rows(tensor):
    return tensor.split(1, 4).parallelize(0, BLOCK).parallelize(2, VECTOR)


SCHEDULES = {
    "nothing": (CHAIN, lambda t: None),
    "split": (CHAIN, lambda t: t.out.split(1, 3).split(0, 64)),
    "split by a size": (CHAIN, lambda t: t.out.split(1, t.x.shape[0].at_least(1))),
    "merge": (CHAIN, lambda t: t.out.merge(1, 0)),
    "reorder": (CHAIN, lambda t: t.out.split(0, 2).reorder({0: 2})),
    "unroll": (CHAIN, lambda t: t.out.split(1, 3).parallelize(2, UNROLL)),
    "odd vector": (CHAIN, lambda t: t.out.split(1, 3).parallelize(2, VECTOR)),
    "outer vector": (CHAIN, lambda t: t.out.split(0, 4).parallelize(1, VECTOR)),
    "blocks": (CHAIN, lambda t: t.out.parallelize(0, Parallel.BLOCK_Y).parallelize(1, BLOCK)),
    "cache after": (CHAIN, lambda t: inline_at(t.x.cache_after(), 1)),
    "cache before": (CHAIN, lambda t: inline_at(t.out.cache_before(), -1)),
    "memory": (CHAIN, lambda t: everywhere(rows(t.exp.set_memory(Memory.GLOBAL)))),
    "allocation": (CHAIN, lambda t: t.exp.set_allocation_domain([1, 0])),
    "inside a broadcast": ("x + np.exp(y[None])", lambda t: inline_at(t.exp, -1)),
    "propagate": (CHAIN, lambda t: everywhere(flat(t.out))),
    "propagate from an input": (CHAIN, lambda t: everywhere(flat(t.x))),
    "propagate past a transpose": ("np.exp(x).T + 1", lambda t: everywhere(flat(t.out))),
    "propagate past a slice": ("np.exp(x)[:, ::2] + 1", lambda t: everywhere(rows(t.out))),
    "nested split of a sum": (ROW_SUMS, lambda t: t.out.split(1, 4).split(2, 3)),
    "reduction outermost": (ROW_SUMS, lambda t: t.out.reorder({1: 0})),
    "rfactor inner": (ROW_SUMS, lambda t: t.out.split(1, 4).rfactor([2]).parallelize(1, BLOCK)),
    "rfactor outer": (ROW_SUMS, lambda t: everywhere(rows(t.out).rfactor([1]))),
    "normalization": (SOFTMAX, lambda t: everywhere(rows(t.out))),
    "recompute": (SOFTMAX, lambda t: (inline_at(recompute(t.exp, t.sum), 2), inline_at(t.exp, 2))),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_schedule_does_not_change_results(name):
    compiled = scheduled(*SCHEDULES[name])
    for height, width in [(5, 7), (8, 48), (0, 3)]:
        compare(compiled, uniform(height, width), uniform(width, seed=1))
    report = fw.explain(compiled, uniform(5, 7), uniform(7))
    assert [kernel.scheduler for kernel in report.kernels] == ["manual"]


@pytest.mark.parametrize(
    ("source", "shape"),
    [
        ("a = x.reshape(len(x), 2, 0); np.concatenate([a, a, a], 1)", (5, 0)),
        ("a = x[:, 1:]; b = a.reshape(len(x), 16, 0); b + a[:, None], b.sum(2), x.sum()", (7, 1)),
        ("np.tril(x.reshape(len(x), 0, 16).sum((0, 2), keepdims=True), 2)[2:].ravel()", (2, 0)),
    ],
)
def test_propagating_through_a_reshape_of_an_empty_array(source, shape):
    def from_tensor(at):
        def schedule(fusion):
            reference = fusion.tensors[at]
            everywhere(reference.split(0, 4) if reference.loop_domain else reference)

        return schedule

    fn, x = from_source(source), uniform(*shape)
    for at in range(len(fw.trace(fn, x).tensors)):
        compare(fw.jit(fn, strict=True, schedule=from_tensor(at)), x)


def test_a_result_has_the_layout_that_it_was_given():
    compiled = scheduled("-x", lambda t: t.out.set_allocation_domain([1, 2, 0]))
    compare(compiled, uniform(2, 3, 4))
    assert compiled(uniform(2, 3, 4)).transpose(1, 2, 0).flags.c_contiguous


def shape_of_loops(tensor):
    """Each loop's constant extent or "n", after an "r" for a reduction, and how it runs."""
    return " ".join(
        "r" * loop.is_reduction
        + str(loop.extent.value or "n")
        + {Parallel.SERIAL: "", BLOCK: ":block", VECTOR: ":vector"}[loop.parallel]
        for loop in tensor.loop_domain
    )


@pytest.mark.parametrize(
    ("source", "step", "name", "expected"),
    [
        (CHAIN, flat, "exp", "n:block 16:vector"),
        (CHAIN, lambda t: t.split(0, 2).reorder({1: 0}), "exp", "2 n n"),
        ("x + np.exp(y)", rows, "exp", "n 4:vector"),
        ("np.exp(x).T + 1", rows, "exp", "n:block n 4:vector"),
        ("np.exp(x).reshape(-1) + 1", lambda t: t.split(0, 8), "exp", "n 8"),
        ("np.exp(x).reshape(6, 2, 5) + 1", lambda t: flat(t.merge(0)), "exp", "n:block 16:vector"),
        ("np.exp(x).sum(0) + 1", lambda t: t.split(0, 4), "sum", "n 4 rn"),
        (SOFTMAX, rows, "sum", "n:block rn r4:vector"),
        (SOFTMAX, lambda t: t.parallelize(1, BLOCK), "sum", "n rn"),
    ],
)
def test_propagate_replays_the_loops(source, step, name, expected):
    tensors = traced(source)
    tensor = getattr(tensors, name).split(0, 3).parallelize(1, UNROLL)
    before = shape_of_loops(step(tensors.out))
    propagate(tensors.out)
    assert (shape_of_loops(tensor), shape_of_loops(tensors.out)) == (expected, before)


def test_recompute_serves_one_consumer():
    tensors = traced(SOFTMAX)
    twin = recompute(tensors.exp, tensors.sum)
    assert (twin.op.name, twin.op.inputs) == ("exp", (tensors.x,))
    assert (list(twin.uses), list(tensors.exp.uses)) == ([tensors.sum.op], [tensors.out.op])


def orphan(tensors):
    """The `exp`, once its only consumer reads a copy instead."""
    recompute(tensors.exp, tensors.out)
    return tensors.exp


def two_vectors(tensor):
    tensor.split(1, 4).split(0, 4).parallelize(1, VECTOR).parallelize(3, VECTOR)


REFUSALS = [
    (CHAIN, lambda t: t.out.split(2, 4), r"T\d.* has no axis 2"),
    (CHAIN, lambda t: inline_at(t.x, 1), "cannot inline T0: it is an input"),
    (CHAIN, lambda t: inline_at(t.exp, 3), r"cannot inline T\d.* at 3: it has 2 loops"),
    (CHAIN, lambda t: inline_at(t.exp, -4), r"cannot inline T\d.* at -4: it has 2 loops"),
    (SOFTMAX, lambda t: inline_at(t.sum, 2), r"T\d at position 2: axis 1 .* partial .* at most 1"),
    (SOFTMAX, lambda t: inline_at(t.exp, 2), r"axis 1 .* of T\d: it is inlined at 2, but cannot"),
    (CHAIN, lambda t: inline_at(t.exp.reorder({0: 1}), 1), r"axis 0 .* T\d: .* cannot share"),
    (CHAIN, lambda t: inline_at(t.exp.split(1, 2), 2), r"axis 1 .* T\d: .* cannot share"),
    ("np.exp(x)[::-1] + x", lambda t: inline_at(t.exp, 1), r"axis 0 .* T\d: .* cannot share"),
    (CHAIN, lambda t: recompute(t.x, t.exp), "cannot recompute T0: no kernel computes it"),
    (CHAIN, lambda t: recompute(t.out, t.exp), r"cannot recompute T\d for T\d: it is not read"),
    (CHAIN, lambda t: recompute(t.exp, t.x), r"cannot recompute T\d for T0: it is not read"),
    (CHAIN, lambda t: propagate(orphan(t)), r"from T\d: no output depends on it"),
    (CHAIN, lambda t: t.out.parallelize(1, Parallel.THREAD_X), r"axis 1 .* T\d: a CPU has no thr"),
    (CHAIN, lambda t: two_vectors(t.out), r"axis 3 .* T\d: the tensor has a VECTOR axis already"),
    (ROW_SUMS, lambda t: t.out.parallelize(1, BLOCK), r"axis 1 .* T\d: .* Use rfactor first"),
    (CHAIN, lambda t: t.out.split(1, 2**30).split(0, 2**30), r"factors of T\d.* multiply to more"),
    (CHAIN, lambda t: t.out.split(1, t.x.shape[0] - 5), r"cannot split x\d.* of T\d by 0"),
    (CHAIN, lambda t: t.out.split(1, t.x.shape[0] * 2**40), rf"of T\d by {5 * 2**40}"),
    (CHAIN, lambda t: t.fusion.add_output(t.exp), "may not change the fusion's inputs or outputs"),
    (CHAIN, lambda t: setattr(t.out, "loop_domain", t.out.axes[:1]), "the schedule left an"),
    ("np.sort(x) + y", lambda t: None, r"cannot schedule T\d by hand: .* sort runs outside"),
]


@pytest.mark.parametrize(("source", "step", "message"), REFUSALS, ids=[x[2] for x in REFUSALS])
def test_refusals(source, step, message):
    compiled, x, y = scheduled(source, step), uniform(5, 7), uniform(7)
    for call in (compiled, compiled, lambda *args: fw.explain(compiled, *args)):
        with pytest.raises(fw.ScheduleError, match=message):
            call(x, y)


def test_a_host_op_cannot_be_recomputed():
    tensors = traced("-np.sort(x)")
    with pytest.raises(fw.ScheduleError, match="no kernel computes it"):
        recompute(tensors.sort, tensors.out)


def test_a_run_time_factor_is_checked_for_each_size():
    compiled = scheduled("-x", lambda t: t.out.split(1, t.x.shape[0] - 3))
    compare(compiled, uniform(5, 7))
    with pytest.raises(fw.ScheduleError, match="by -1"):
        compiled(uniform(2, 7))
    compare(compiled, uniform(6, 7))


def test_a_refusal_is_not_hidden_by_a_fallback():
    with pytest.raises(fw.ScheduleError):
        fw.jit(lambda x: -x, schedule=lambda fusion: fusion.outputs[0].merge(0))(np.ones(3))
