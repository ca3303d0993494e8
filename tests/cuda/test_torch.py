"""`torch.compile` on CUDA tensors. With no GPU, CPU tensors stand for the emulator's memory."""

import ctypes
import math
import re
import types

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn import functional

import fusewright as fw
from benchmarks import gpu as benchmark
from fusewright.frontends.torch import cuda, devices, graphs
from fusewright.frontends.torch.entry import backend
from fusewright.frontends.torch.ops import products

STREAM = 77


@pytest.fixture
def device(gpu, monkeypatch):
    torch.compiler.reset()
    if gpu.driver is None:
        return torch.device("cuda", 0)

    def address(tensor):
        storage = tensor.untyped_storage()
        memory = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
        gpu.driver.memory.adopt(storage.data_ptr(), np.frombuffer(memory, np.uint8))
        return storage.data_ptr() + tensor.storage_offset() * tensor.element_size()

    library, cpu = cuda.library_of, torch.device("cpu")
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: STREAM, raising=False)
    monkeypatch.setattr(cuda, "library_of", lambda device: library(device)._replace(device=0))
    monkeypatch.setattr(graphs, "device_of", lambda examples: devices.gpu_device(cpu))
    monkeypatch.setattr(products, "has_kernel", lambda dtype: False)  # As off the CPU.
    monkeypatch.setattr(torch.Tensor, "data_ptr", address)
    return cpu


def normal(device, *shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, generator=generator).to(device, dtype).requires_grad_()


def block(x, weight, scale, shift):
    hidden = functional.layer_norm(x, x.shape[-1:], scale, shift)
    return (x + functional.gelu(hidden @ weight.T)).softmax(-1)


def test_cuda_tensors_choose_their_gpu():
    with FakeTensorMode():
        examples = [3, torch.empty(2), torch.empty(2, device="cuda:1")]
    assert devices.device_of(examples).device == torch.device("cuda:1")
    assert devices.device_of(examples[:2]) is devices.CPU


def test_forward_and_backward(gpu, device):
    arguments = [normal(device, *shape) for shape in [(5, 33, 64), (64, 64), (64,), (64,)]]
    upstream, before = normal(device, 5, 33, 64).detach(), fw.stats().kernel_runs
    found = []
    for fn in torch.compile(block, backend=backend, fullgraph=True), block:
        found.append((result := fn(*arguments), *torch.autograd.grad(result, arguments, upstream)))
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-4)
    assert fw.stats().kernel_runs >= before + 4
    if gpu.driver:
        assert {launch.stream for launch in gpu.driver.launches} == {STREAM}


@torch.no_grad()
def test_bfloat16_at_any_size_and_alignment(device):
    def fn(x):
        return functional.silu(x).float().sum(0)

    compiled, before = torch.compile(fn, backend=backend, dynamic=True), fw.stats().kernel_runs
    flat = normal(device, 70_000, dtype=torch.bfloat16).detach()
    for start, rows in (0, 40), (0, 2000), (3, 40):
        x = flat[start : start + rows * 32].view(rows, 32)
        torch.testing.assert_close(compiled(x), fn(x), rtol=1e-2, atol=0.1)
    assert fw.stats().kernel_runs == before + 3


def test_the_race(emulator, request, monkeypatch, capsys):
    """With a clock that says 1 ms for every batch."""
    clock = dict.fromkeys(["record", "synchronize"], lambda: None) | {"elapsed_time": lambda _: 1}
    monkeypatch.setattr(torch.cuda, "Event", lambda **_: types.SimpleNamespace(**clock))
    for name, value in {"BATCHES": 1, "BATCH_CALLS": 1, "COPY_BYTES": 8 * 64 * 4 * 2}.items():
        monkeypatch.setattr(benchmark, name, value)
    systems = {name: benchmark.SYSTEMS[name] for name in ("eager", "fusewright")}
    monkeypatch.setattr(benchmark, "SYSTEMS", systems | {"jit": lambda _, x: lambda: x[0]})

    assert not benchmark.race(["softmax"], (8, 64), request.getfixturevalue("device"), math.inf)
    printed = capsys.readouterr().out
    assert "| softmax | float32 | 1000.0 | 1000.0 | - | 50% | - |" in printed
    assert "bfloat16, eager / fusewright: 1.00 over 1 workloads" in printed
    assert re.search("softmax, float32, jit: AssertionError: off by", printed)
    assert emulator.driver.launches
