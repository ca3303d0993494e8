"""`torch.compile` on CUDA tensors. With no GPU, CPU tensors stand for the emulator's memory."""

import ctypes
import itertools
import math
import operator
import re
import types

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

import fusewright as fw
from benchmarks import gpu as benchmark
from fusewright.frontends.torch import cuda, devices, graphs, reporting
from fusewright.frontends.torch.conversion import Conversion
from fusewright.frontends.torch.entry import backend
from fusewright.frontends.torch.sizes import Numbers, Symbols

aten = torch.ops.aten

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

    library, cpu = cuda.launching_on, torch.device("cpu")
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: STREAM, raising=False)
    monkeypatch.setattr(cuda, "launching_on", lambda device: library(device)._replace(number=0))
    monkeypatch.setattr(graphs, "device_of", lambda examples: devices.gpu_device(cpu))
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


def graph_of(op, arguments, results):
    """One op, of which only the tensors are arguments of the graph."""
    graph = torch.fx.Graph()

    def operand(at, x):
        if torch.is_tensor(x):
            (node := graph.placeholder(f"x{at}")).meta["val"] = x.detach()
        return node if torch.is_tensor(x) else x

    node = graph.call_function(op, tuple(itertools.starmap(operand, enumerate(arguments))))
    node.meta["val"] = results
    items = [graph.call_function(operator.getitem, (node, at)) for at in range(len(results))]
    graph.output(items)
    return graphs.CompiledGraph(torch.fx.GraphModule({}, graph))


@pytest.mark.parametrize("has_weight", [True, False])
def test_rms_norm_as_it_comes_on_a_gpu(device, has_weight):
    """There it is one op, and so is its gradient. ATen has neither for a CPU."""

    def run(op, *arguments, like):
        results = tuple(x if x is None else x.detach() for x in like)
        return graph_of(op.default, arguments, results)(list(filter(torch.is_tensor, arguments)))

    x, weight = normal(device, 3, 5, 40), normal(device, 40) if has_weight else None
    upstream, before = normal(device, 15, 40).detach().view(x.shape), fw.stats().host_op_runs
    y, scale = run(aten._fused_rms_norm, x, [40], weight, None, like=(x, x.sum(-1, keepdim=True)))
    arguments = upstream, x, [40], scale, weight, [True, has_weight]
    gradients = run(aten._fused_rms_norm_backward, *arguments, like=(x, weight))
    assert fw.stats().host_op_runs == before

    (expected := functional.rms_norm(x, [40], weight)).backward(upstream)
    torch.testing.assert_close(
        [y, *gradients], [expected, x.grad, weight.grad if has_weight else None]
    )


def test_a_frozen_batch_norm_gives_its_statistics_on_a_gpu(device):
    x, (weight, bias, mean, variance) = (
        normal(device, 3, 8, 20),
        normal(device, 4, 8).detach().abs(),
    )
    expected = functional.batch_norm(x, mean, variance, weight, bias, eps=0.5).detach()
    expected, tensors = (
        (expected, mean, (variance + 0.5).rsqrt()),
        [x, weight, bias, mean, variance],
    )
    op, before = aten._native_batch_norm_legit_no_training.default, fw.stats().host_op_runs
    results = graph_of(op, [*tensors, 0.1, 0.5], tuple(map(torch.clone, expected)))(tensors)
    torch.testing.assert_close(results, expected)
    assert fw.stats().host_op_runs == before


def test_a_zero_divisor_is_no_error_on_a_gpu():
    """Eager PyTorch gives some number, and an assertion would end the use of the GPU."""
    for device, checks in ("cpu", 1), ("cuda:0", 0):
        with FakeTensorMode():
            x = torch.empty(8, dtype=torch.int32, device=device)
        module = make_fx(lambda x: aten.floor_divide(x, x), tracing_mode="fake")(x)
        symbols = Symbols([x])
        conversion = Conversion(module, symbols, Numbers(symbols, ()), devices.device_of([x]))
        assert "floor_divide" in [op.name for op in conversion.fusion.ops]
        assert len(conversion.checked) == checks


def test_products_never_become_kernels():
    def attend(x, weight):
        return functional.scaled_dot_product_attention(x @ weight, x, x).relu()

    x, weight = torch.randn(1, 2, 32, 16), torch.randn(16, 16)
    report = fw.explain(attend, x, weight, target="cuda:sm_90")
    assert [kernel.scheduler for kernel in report.kernels] == ["pointwise"]
    assert report.host_ops == ["aten.mm", "aten._scaled_dot_product_flash_attention_for_cpu"]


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


def test_a_cpu_number_splits_no_kernel(emulator, request, monkeypatch):
    """The graph is traced on fake CUDA tensors, and runs in the emulator."""

    def fn(x, scale):
        return aten.relu(aten.sub(aten.mul(aten.exp(x), scale), aten.div(x, aten.neg(scale))))

    cpu, empty = request.getfixturevalue("device"), cuda.empty
    monkeypatch.setattr(graphs, "device_of", devices.device_of)
    monkeypatch.setattr(cuda, "empty", lambda _, *form, **dtype: empty(cpu, *form, **dtype))
    library = cuda.launching_on
    monkeypatch.setattr(cuda, "launching_on", lambda _: library(cpu))
    with FakeTensorMode():
        fakes = torch.empty(300, device="cuda:0"), torch.empty((), dtype=torch.float64)
    graph = graphs.CompiledGraph(make_fx(fn, tracing_mode="fake")(*fakes))
    x = normal(cpu, 300).detach()
    for scale in torch.tensor([1.5, -0.25], dtype=torch.float64):
        torch.testing.assert_close(graph([x, scale]), fn(x, scale))
    assert len(emulator.driver.launches) == 2


@pytest.mark.parametrize("has_started", [True, False])
def test_explain_puts_the_generator_of_each_gpu_back(monkeypatch, has_started):
    """CUDA may start only within the call."""
    states, started = [10, 20], [has_started]

    @torch.compiler.disable
    def start():
        started[0] = True

    @torch.library.custom_op(f"fusewright_tests::draw_{has_started}", mutates_args=())
    def draw(x: torch.Tensor) -> torch.Tensor:
        states[1] += 1
        return x.clone()

    def fn(x):
        start()
        return draw(x.exp())

    draw.register_fake(torch.empty_like)
    stand_in = types.SimpleNamespace(
        is_initialized=lambda: started[0],
        device_count=lambda: 2,
        get_rng_state=states.__getitem__,
        set_rng_state=lambda state, at: states.__setitem__(at, state),
    )
    seen = types.SimpleNamespace(**vars(torch) | {"cuda": stand_in})
    monkeypatch.setattr(reporting, "torch", seen)
    monkeypatch.setattr(torch, "get_device_module", lambda _: stand_in)
    assert len(fw.explain(fn, torch.ones(3)).host_ops) == 1
    assert states == [10, 20]
