"""Packed weights: when they are made, when they go, and that a changed one is never served."""

import ctypes
import gc
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import fusewright as fw
from fusewright.frontends.torch import weights
from fusewright.runtime import arrays, pages

DEPTH, COLUMNS, ROWS = 256, 384, 12

needs_watches = pytest.mark.skipif(not pages.can_watch([]), reason="this system packs no weights")


class Layer(nn.Module):
    """As the `Conv1D` of GPT-2. Its weights are integers, so that every sum is exact."""

    def __init__(self, data=None):
        super().__init__()
        self.weight = nn.Parameter(integers(DEPTH, COLUMNS) if data is None else data)

    def forward(self, x):
        return (x @ self.weight).relu()


def integers(*shape):
    return torch.randint(-4, 5, shape).float()


def packed():
    return [copy.panels for copy in weights._copies.values()]


@torch.no_grad()
def agrees(compiled, layer, rows=ROWS):
    x = integers(rows, DEPTH)
    return torch.equal(compiled(layer, x), layer(x))


def compile_anew(**options):
    return torch.compile(lambda layer, x: layer(x), backend="fusewright", **options)


@pytest.fixture(autouse=True)
def no_copies():
    weights._copies.clear()


def raw(x):
    """Memory that PyTorch does not know to be shared."""
    return np.ctypeslib.as_array((ctypes.c_float * x.numel()).from_address(x.data_ptr()))


def step(optimizer, wrap=lambda step: step):
    def change(layer):
        layer.weight.grad = integers(DEPTH, COLUMNS)
        wrap(optimizer([layer.weight], lr=1).step)()

    return change


def read_into(layer):
    """The kernel makes this store, and not the process."""
    reader, writer = os.pipe()
    os.write(writer, np.full(1000, 50, np.float32).tobytes())
    os.readv(reader, [raw(layer.weight)[50_000:51_000]])
    os.close(reader), os.close(writer)


def regrow(layer):
    storage = layer.weight.untyped_storage()
    storage.resize_(0), storage.resize_(4 * DEPTH * COLUMNS)
    layer.weight.data.copy_(integers(DEPTH, COLUMNS))


CHANGES = [
    lambda layer: layer.weight.data.mul_(2),
    lambda layer: setattr(layer.weight, "data", integers(DEPTH, COLUMNS)),
    lambda layer: setattr(layer, "weight", Layer().weight),
    lambda layer: layer.load_state_dict(Layer().state_dict()),
    lambda layer: layer.load_state_dict(Layer().state_dict(), assign=True),
    step(torch.optim.SGD),
    step(torch.optim.SGD, torch.compile(backend="fusewright")),
    lambda layer: layer.weight.untyped_storage().copy_(integers(DEPTH, COLUMNS).untyped_storage()),
    regrow,
    read_into,
    lambda layer: torch._lazy_clone(layer.weight.data.neg_()),
    lambda layer: torch.from_dlpack(layer.weight.detach()).add_(1),
    lambda layer: layer.weight.detach().numpy().__imul__(-1),
]


@needs_watches
def test_each_kind_of_change_is_seen_and_packed_again():
    compiled, layer = compile_anew(), Layer()
    for change in CHANGES:
        assert all(agrees(compiled, layer) for _ in range(20))
        change(layer)
        assert agrees(compiled, layer), CHANGES.index(change)
        matrices = (x.transpose(0, 1).flatten(1) for x in packed())
        assert any(torch.equal(x, layer.weight) for x in matrices), CHANGES.index(change)


@needs_watches
def test_one_element_is_seen_through_an_earlier_alias_of_any_kind():
    compiled = compile_anew()
    for alias in (raw, torch.Tensor.numpy, np.from_dlpack, None):
        array = integers(DEPTH * COLUMNS + 9).numpy()[9:].reshape(DEPTH, COLUMNS)
        layer = Layer(None if alias else torch.from_numpy(array))
        flat = (alias(layer.weight.detach()) if alias else array).reshape(-1)
        for at in 0, 1023, flat.size // 2, flat.size - 1:
            assert all(agrees(compiled, layer) for _ in range(20)) and packed()
            flat[at] += 1000
            with torch.no_grad():
                assert torch.equal(compiled(layer, x := torch.ones(ROWS, DEPTH)), layer(x))


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_mapped_file_is_read_in_place(tmp_path, is_shared):
    integers(DEPTH, COLUMNS).numpy().tofile(path := tmp_path / "weights")
    data = torch.from_file(str(path), shared=is_shared, size=DEPTH * COLUMNS)
    compiled, layer = compile_anew(), Layer(data.view(DEPTH, COLUMNS))
    assert agrees(compiled, layer) and not packed()
    with path.open("r+b") as file:
        file.write(integers(DEPTH, COLUMNS).numpy().tobytes())
    assert agrees(compiled, layer)


def in_a_child(function):
    if (child := os.fork()) == 0:
        status = 1
        try:
            torch.set_num_threads(1)
            status = int(not function())
        finally:
            os._exit(status)
    return os.waitpid(child, 0)[1] == 0


@needs_watches
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_other_processes():
    compiled, layer = compile_anew(), Layer()

    def changes_its_own():
        is_right = agrees(compiled, layer)
        raw(layer.weight)[:] *= 2
        return is_right and agrees(compiled, layer) and len(packed()) == 1

    assert agrees(compiled, layer)
    raw(layer.weight)[5000:9000] += 100  # The child's own watch must not hide this from the parent.
    assert in_a_child(changes_its_own) and agrees(compiled, layer) and packed()
    layer.share_memory()
    assert agrees(compiled, layer)
    assert in_a_child(lambda: raw(layer.weight).__iadd__(1).size) and agrees(compiled, layer)
    assert not packed()


@needs_watches
def test_a_copy_is_shared_by_graphs_and_sizes_and_dies_with_its_weight():
    layer, other = Layer(), torch.compile(lambda layer, x: layer(x + 0), backend="fusewright")
    compiled = compile_anew(dynamic=True)
    assert agrees(compiled, layer, 300) and agrees(compiled, layer, 1) and not packed()
    assert agrees(compiled, layer, 5)
    (address,) = (x.data_ptr() for x in packed())
    assert all(agrees(compiled, layer, rows) for rows in (2, 17, 300, 41)) and agrees(other, layer)
    assert [x.data_ptr() for x in packed()] == [address]
    del layer
    gc.collect()
    assert not packed()


@needs_watches
def test_weights_that_keep_changing_or_are_trained_or_exceed_the_limit_are_not_packed():
    compiled, layer = compile_anew(), Layer()
    compiled(layer, integers(ROWS, DEPTH)).sum().backward()
    assert not packed()
    for _ in range(8):
        layer.weight.data.neg_()
        assert agrees(compiled, layer)
    assert not packed()

    torch.compiler.reset()
    assert agrees(compiled, layer) and packed()
    try:
        fw.set_pool_limit(layer.weight.nbytes)
        assert not packed()
        assert agrees(compiled, layer) and not packed()
    finally:
        fw.set_pool_limit(arrays.DEFAULT_POOL_LIMIT)


@needs_watches
def test_threads_and_layers_that_share_a_graph():
    compiled, layers = compile_anew(), [Layer() for _ in range(12)]
    assert agrees(compiled, layers[0])

    def serve(layer):
        for turn in range(60):
            if turn == 30:
                layer.weight.data.add_(1)
            assert agrees(compiled, layer)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(serve, layers))
    assert len(packed()) == len(layers)


@needs_watches
@pytest.mark.parametrize("columns", [384, 512, 300])
def test_linear_layers(monkeypatch, columns):
    monkeypatch.setattr(weights, "_paying_rows", lambda _: range(2, 20))
    model = nn.Sequential(nn.Linear(600, columns), nn.GELU(), nn.Linear(columns, 768))
    x = torch.randn(2, 7, 600)
    with torch.inference_mode():
        torch.testing.assert_close(torch.compile(model, backend="fusewright")(x), model(x))
    assert len(packed()) >= 1 + (columns != 300)
