"""Permutations, against NumPy where it has the same notion."""

import itertools

import numpy as np
import pytest

from fusewright import ir
from fusewright.ir import ops
from tests.ir.fusions import blank, for_arrays


def test_normalize_permutation():
    assert ir.normalize_permutation(iter([-1, np.int8(0), -2]), 3) == [2, 0, 1]
    assert ir.normalize_permutation([], 0) == []


@pytest.mark.parametrize("order", [[0], [0, 0], [1, -1], [0, 2], [0, -3], [0, 1, 2], [0, 1.0], 2])
def test_an_order_names_each_axis_once(order):
    with pytest.raises(ValueError):
        ir.normalize_permutation(order, 2)
    with pytest.raises(ValueError):
        ir.permute("ab", order)


def test_a_move_is_not_a_swap():
    assert ir.permutation_from_moves({0: -1}, 4) == [1, 2, 3, 0]


@pytest.mark.parametrize("count", range(5))
def test_moves_are_those_of_moveaxis(count):
    array = np.empty((0, 1, 2, 3))
    for old in itertools.combinations([0, -3, 2, -1], count):
        for new in itertools.permutations([-4, 1, -2, 3], count):
            order = ir.permutation_from_moves(dict(zip(old, new, strict=True)), 4)
            assert tuple(order) == np.moveaxis(array, old, new).shape


@pytest.mark.parametrize(
    "moves", [{0: 1, 2: 1}, {0: 3, 1: -1}, {0: 1, -4: 2}, {0: 1, -4: 1}, {4: 0}, {0: -5}, [0]]
)
def test_bad_moves(moves):
    with pytest.raises(ValueError):
        ir.permutation_from_moves(moves, 4)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("abc", "cab", [2, 0, 1]),
        ("aba", "aab", [0, 2, 1]),
        ("", "", []),
        ("aab", "abb", None),
        ("ab", "a", None),
        ("a", "aa", None),
        ("ab", "ac", None),
    ],
)
def test_find_permutation(before, after, expected):
    assert ir.find_permutation(iter(before), iter(after)) == expected
    assert expected is None or ir.permute(before, expected) == list(after)


def test_permute_does_not_wrap():
    with pytest.raises(ValueError, match="each of 2 positions once"):
        ir.permute("ab", [-1, 0])


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_the_allocation_order_is_that_of_falling_strides(order):
    array = np.empty((2, 3, 4)).transpose(order)
    _, x = for_arrays(array)
    expected = [x.axes[at] for at in np.argsort(array.strides)[::-1]]
    assert ir.allocation_order(x.axes, np.argsort(np.argsort(array.strides))) == expected
    assert list(x.allocation_domain) == expected


def test_reduction_axes_keep_their_places_in_an_allocation():
    _, x = blank(4)
    a, reduced, b, c = logical = ops.reduce("sum", x, [1]).logical_domain
    assert ir.allocation_order(logical, [0, 2, 1]) == [b, reduced, c, a]
    for ranks in ([0, 1, 2, 3], [0, 1, 1]):
        with pytest.raises(ValueError, match="each of 3 positions once"):
            ir.allocation_order(logical, ranks)
