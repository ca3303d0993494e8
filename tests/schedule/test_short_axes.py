"""Large arrays with an axis of two to four elements."""

import numpy as np
import pytest

import fusewright as fw
from fusewright.schedule.automatic import short_axes
from fusewright.targets import host_target
from tests.fuzz.check import Mode, check
from tests.ir.fusions import launches, room_of


def softmax(x, axis):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


PROGRAMS = {
    "lengths": (lambda x: np.sqrt((x * x).sum(-1)), (20011, 3)),
    "columns": (lambda x: softmax(x, 0), (20011, 2)),
    "few rows": (lambda x: x - x.mean(0), (4, 10007)),
    "grey": (lambda x: x[..., 0] * 0.3 + x[..., 1] * 0.6 + x[..., 2] * 0.1, (211, 199, 3)),
    "channels first": (lambda x: x.transpose(2, 0, 1).copy(), (211, 199, 3)),
    "channels last": (lambda x: np.stack([x, -x, x * x], -1), (20011,)),
    "small matrices": (lambda x: (x[..., None] * x[:, None]).sum(2), (5003, 2, 2)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_lanes_go_along_the_long_axis(name):
    function, shape = PROGRAMS[name]
    x = np.random.default_rng(0).random(shape)
    np.testing.assert_allclose(fw.jit(function, strict=True)(x), function(x), 1e-12, 1e-15)
    assert all("masked.gather" not in kernel.llvm for kernel in fw.explain(function, x).kernels)


def test_each_size_gets_its_own_kernel_and_the_right_answer():
    compiled = fw.jit(lambda x: x.sum(1), strict=True)
    for columns in (3, 2, 5, 4, 3, 6):
        x = np.arange(20011 * columns).reshape(-1, columns)
        np.testing.assert_array_equal(compiled(x), x.sum(1))


@pytest.mark.parametrize("seed", range(300, 325))
def test_random_programs_with_short_sizes_compiled_in(seed, monkeypatch):
    monkeypatch.setattr(short_axes, "_LEAST", 0)
    check(seed, Mode.AUTOMATIC)


@pytest.mark.parametrize(
    "shape", [(50021, 2), (50021, 7), (7, 50021), (3, 50021, 5), (2, 3, 50021)]
)
@pytest.mark.parametrize("axis", [0, 1, None])
def test_a_kernel_needs_little_more_room_than_its_input(shape, axis):
    x = np.empty(shape, np.float32)
    fusion = fw.trace(softmax, x, axis)
    assert max(map(room_of, launches(fusion, [x], host_target()))) <= 4 * x.nbytes
