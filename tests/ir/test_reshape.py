import math
import random

import pytest

from fusewright.ir.reshape import ReshapePlan, plan_reshape


def replay(old, plan, sizes):
    """The shape that a plan makes. Splits and merges of neighbours keep the elements' order."""
    shape, parts = [size for size in old if size != 1], iter(sizes)
    for step, at in plan.steps:
        if step == "merge":
            shape[at : at + 2] = [shape[at] * shape[at + 1]]
        else:
            outer, inner = next(parts), next(parts)
            assert outer * inner == shape[at]
            shape[at : at + 1] = outer, inner
    assert next(parts, None) is None
    for at in plan.units:
        shape.insert(at, 1)
    return tuple(shape)


def random_shape(rng, factors):
    groups = [[] for _ in range(rng.randint(1 if factors else 0, 5))]
    for factor in factors:
        rng.choice(groups).append(factor)
    return tuple(map(math.prod, groups))


def random_pairs(seed):
    rng = random.Random(seed)
    for _ in range(2000):
        factors = rng.choices([2, 2, 3, 5, 7], k=rng.randint(0, 6))
        yield random_shape(rng, factors), random_shape(rng, factors)
        yield tuple(
            random_shape(rng, [0, *rng.choices([0, 2, 3, 5], k=rng.randint(0, 4))]) for _ in "ab"
        )


def test_random_plans_make_the_new_shape():
    for old, new in random_pairs(0):
        plan, sizes = plan_reshape(old, new)
        assert replay(old, plan, sizes) == new, (old, new)
        assert 1 not in sizes, (old, new)


@pytest.mark.parametrize(
    ("old", "new", "steps", "sizes"),
    [
        ((6, 4), (24,), [("merge", 0)], []),
        ((5, 12), (5, 3, 4), [("split", 1)], [3, 4]),
        ((6, 4), (2, 12), [("split", 0), ("merge", 1)], [2, 3]),
        ((2, 12), (6, 4), [("split", 1), ("merge", 0)], [3, 4]),
        ((2, 3), (3, 2), [("merge", 0), ("split", 0)], [3, 2]),
        ((0, 3), (0, 3), [], []),
    ],
)
def test_axes_are_kept_apart_where_the_sizes_allow(old, new, steps, sizes):
    assert plan_reshape(old, new) == (ReshapePlan(tuple(steps), ()), sizes)


def test_axes_of_size_one_take_no_steps():
    assert plan_reshape((1, 5, 1, 3), (5, 3, 1, 1)) == (ReshapePlan((), (2, 3)), [])
    assert plan_reshape((1, 1), ()) == (ReshapePlan((), ()), [])


def test_a_plan_holds_no_size():
    assert plan_reshape((7, 64), (7, 4, 16))[0] == plan_reshape((300, 15), (300, 3, 5))[0]


@pytest.mark.parametrize(("old", "new"), [((2, 3), (7,)), ((0, 3), (3,)), ((), (2,))])
def test_the_sizes_must_agree(old, new):
    with pytest.raises(ValueError, match="cannot reshape"):
        plan_reshape(old, new)
