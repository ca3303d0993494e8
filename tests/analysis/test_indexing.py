"""Addresses and guards, against a walk through every iteration of the loops."""

import itertools
import math
import random

import numpy as np
import pytest

from fusewright import schedule
from fusewright.analysis.indexing import Indexer
from fusewright.analysis.storage import scheduled_stages
from fusewright.frontends.numpy import capture
from fusewright.ir.arrays import bind_symbols
from tests.analysis.integers import holds, iterations, value_of
from tests.frontends.compare import from_source

TILINGS = {
    "none": lambda t: t,
    "nested split": lambda t: t.split(-1, 4).split(-1, 3),
    "flat": lambda t: t.merge(0).split(0, 5),
    "merged holes": lambda t: t.split(1, 3).merge(2, 0).split(0, 4),
}


def numbered(*shape):
    """Each element is its own address."""
    return np.arange(math.prod(shape)).reshape(shape)


def traced(source, x):
    fusion, arguments, _ = capture(from_source(source), (x,), {})
    return fusion, bind_symbols(fusion, arguments)


def visits(indexer, tensor, values):
    """The iterations of a tensor's loops, each with the position in it and its guards."""
    indices = indexer.from_loops(tensor)
    position = [indices.of[axis] for axis in tensor.axes]
    variables = [indexer.variable(x) for x in tensor.loop_domain if not x.is_broadcast]
    for point in iterations(variables, values):
        yield point, tuple(value_of(x, point) for x in position), holds(indices.conditions, point)


@pytest.mark.parametrize("seed", range(60))
def test_random_loops_visit_each_element_once(seed):
    rng = random.Random(seed)
    shape = [rng.choice([1, 2, 3, 5, 7]) for _ in range(3)]
    fusion, values = traced("-x", numbered(*shape))
    (out,) = fusion.outputs
    for _ in range(rng.randint(1, 5)):
        loops = range(len(out.loop_domain))
        if len(loops) > 1 and rng.random() < 0.4:
            out.merge(*rng.sample(loops, 2))
        else:
            out.split(rng.choice(loops), rng.randint(1, 4))
    indexer = Indexer(fusion.tensors)
    real = [(point, at) for point, at, is_real in visits(indexer, out, values) if is_real]
    assert sorted(at for _, at in real) == list(np.ndindex(*shape))

    own = indexer.from_loops(out)
    for cuts in ({}, own.cuts):
        loops = indexer.to_loops(out, [own.of[axis] for axis in out.axes], cuts)
        for (point, _), (loop, index) in itertools.product(real, loops.items()):
            assert value_of(index, point) == point[indexer.variable(loop)]


def test_a_hole_in_an_inner_split_lands_on_an_element_and_is_guarded():
    fusion, values = traced("-x", numbered(8))
    out = TILINGS["nested split"](fusion.outputs[0])
    found = list(visits(Indexer(fusion.tensors), out, values))
    assert [at for _, (at,), _ in found] == [0, 1, 2, 3, 4, 5, 4, 5, 6, 7, 8, 9]
    assert [at for _, (at,), is_real in found if is_real] == list(range(8))


def test_the_address_of_merged_contiguous_axes_is_the_loop_itself():
    fusion, _ = traced("-x", numbered(2, 3, 4))
    (out,) = fusion.outputs
    (loop,) = out.merge(0).merge(0).loop_domain
    indexer = Indexer(fusion.tensors)
    indices = indexer.from_loops(out)
    address = indexer.address(out, [indices.of[axis] for axis in out.axes])
    assert address.atom == indexer.variable(loop)
    assert not indices.conditions


@pytest.mark.parametrize("tiling", TILINGS)
@pytest.mark.parametrize(
    "x",
    [numbered(4, 6), numbered(6, 4).T, numbered(8, 19)[::2, 1::3], numbered(4, 6)[::-1, ::-1]],
    ids=["C", "Fortran", "strided", "reversed"],
)
@pytest.mark.parametrize(
    "view",
    [
        "x",
        "x.T",
        "x[1:, 1::2]",
        "x[::-1, 4:0:-3]",
        "x.reshape(3, 8)",
        "x.T.reshape(2, 4, 3)[:, 1:]",
        "np.broadcast_to(x[2], (3, 6))",
    ],
)
def test_the_addresses_of_a_view_are_numpys(view, x, tiling):
    fusion, values = traced(f"-{view}", x)
    (out,) = fusion.outputs
    schedule.inline_most(fusion)
    indexer, stages = scheduled_stages(TILINGS[tiling](out).fusion)
    (read,) = stages[out].reads
    address, expected = indexer.address(*read), from_source(view)(x)
    found = [(at, value_of(address, point)) for point, at, ok in visits(indexer, out, values) if ok]
    assert sorted(found) == list(np.ndenumerate(expected - x[0, 0]))


@pytest.mark.parametrize("window", ["2:5", ":", "1::3", "::-1", "7:1:-2", "-1:"])
def test_a_window_is_guarded_to_its_own_elements(window):
    x = numbered(9)
    fusion, values = traced(f"z = np.full(9, -1); z[{window}] = x[{window}]; -z", x)
    (out,) = fusion.outputs
    schedule.inline_most(fusion)
    indexer, stages = scheduled_stages(fusion)
    (read,), recipes = stages[out].reads, stages[out].recipes.values()
    conditions = [condition for recipe in recipes for condition in recipe.conditions]
    found = [
        (at, value_of(indexer.address(*read), point))
        for point, (at,), _ in visits(indexer, out, values)
        if holds(conditions, point)
    ]
    assert found == [(at, at) for at in sorted(from_source(f"x[{window}]")(x))]
