"""PyTorch's own caches. After `torch.compiler.reset()`, only the disk knows a graph."""

import copy
import functools
import gc
import io
import os
import subprocess
import sys
import weakref
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch import nn
from torch._dynamo.aot_compile import ModelInput
from torch._functorch import aot_autograd
from torch.nn import functional
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

import fusewright as fw
from fusewright.frontends.torch import cache_keys, precompiled
from tests.torch_backend.harness import agree


@torch.library.custom_op("test_caches::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


twice.register_fake(torch.empty_like)


def traces_of(program, **options):
    """How often AOTAutograd traces, as a new process runs the program and agrees with eager."""
    torch.compiler.reset()
    create = aot_autograd.create_aot_state
    with mock.patch.object(aot_autograd, "create_aot_state", side_effect=create) as spy:
        agree(program, **options)
    return spy.call_count


def entries():
    return sorted(Path(os.environ["TORCHINDUCTOR_CACHE_DIR"]).glob("aotautograd/*/*"))


def softmax(wrap):
    return wrap(lambda x: (x * 3).softmax(1))(torch.randn(4, 8))


def training(wrap):
    model = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Linear(8, 2))
    compiled = wrap(model)
    for rows in 4, 9, 5:
        loss = compiled(torch.randn(rows, 6)).square().sum()
        loss.backward(retain_graph=True)
        loss.backward()
    return [x.grad for x in model.parameters()], [*model.buffers()]


def scheduled(wrap):
    weight = nn.Parameter(torch.randn(8))
    optimizer = torch.optim.SGD([weight], lr=1.0, momentum=0.5)
    step = wrap(optimizer.step)
    for count in range(1, 6):
        weight.grad, optimizer.param_groups[0]["lr"] = torch.randn(8), 1 / count
        step()
    return weight


def with_constants(wrap):
    return wrap(lambda x: x * torch.tensor([1.0, 2.0, 3.0]) + 1)(torch.randn(2, 3))


def with_an_effect(wrap):
    """The check of the factorization takes a token."""
    return wrap(lambda x: torch.linalg.cholesky(x * 2) + 1)(torch.eye(3) + 0.25)


def with_a_checkpoint(wrap):
    compiled = wrap(lambda x: checkpoint(lambda y: y.sin().exp(), x, use_reentrant=False).sum())
    return torch.autograd.grad(compiled(x := torch.randn(5, requires_grad=True)), x)


def with_a_mask(wrap):
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        return wrap(lambda x: (x[x > 0] * 2)[1:].sum() + x)(torch.randn(20))


def with_a_float_that_must_be_constant(wrap):
    """Dynamo starts again when AOTAutograd finds that out."""
    compiled = wrap(lambda x, eps: functional.layer_norm(x, x.shape[1:], eps=eps))
    return [compiled(torch.randn(3, 5), eps) for eps in (0.5, 0.25)]


@pytest.mark.parametrize(
    "program",
    [
        softmax,
        training,
        scheduled,
        with_constants,
        with_an_effect,
        with_a_checkpoint,
        with_a_mask,
        with_a_float_that_must_be_constant,
    ],
)
def test_a_second_process_traces_nothing(program):
    assert traces_of(program) > 0
    before = fw.stats()
    assert traces_of(program) == 0
    assert fw.stats().kernel_runs > before.kernel_runs


def test_no_argument_is_kept_alive():
    compiled = torch.compile(lambda x, y: x.sin() * y, backend="fusewright")
    for _ in "miss", "hit":
        torch.compiler.reset()
        x, y = torch.randn(4), torch.randn(4, requires_grad=True)
        compiled(x, y).sum().backward()
        references = weakref.ref(x), weakref.ref(y)
        del x, y
        gc.collect()
        assert [reference() for reference in references] == [None, None]


def test_a_backward_pass_need_not_have_run():
    def program(goes_back):
        def run(wrap):
            y = wrap(lambda x: x.sin() * x)(x := torch.randn(5, requires_grad=True))
            return torch.autograd.grad(y.sum(), x) if goes_back else y

        return run

    assert [traces_of(program(x)) for x in (False, True)] == [1, 0]


def test_an_entry_brings_its_guards():
    """Only the gradient of `trace` asks whether a matrix is tall or wide."""

    def program(*shapes):
        def run(wrap):
            compiled = wrap(lambda x: x.trace().sin())
            xs = [torch.randn(shape, requires_grad=True) for shape in shapes]
            return [torch.autograd.grad(compiled(x), x) for x in xs]

        return run

    assert traces_of(program((5, 3)), dynamic=True) == 1
    assert traces_of(program((7, 4), (3, 6)), dynamic=True) == 1
    assert traces_of(program((4, 9), (9, 2)), dynamic=True) == 0


def test_a_float_that_is_both_an_input_and_a_constant_is_not_stale():
    def program(*bounds):
        def run(wrap):
            compiled = wrap(lambda x, bound: functional.leaky_relu(x * bound, bound))
            return [compiled(torch.randn(8), bound) for bound in bounds]

        return run

    for bounds in (0.5, 0.25), (0.125, 2.0):
        assert traces_of(program(*bounds), dynamic=True) > 0


def shift(x, y):
    x.add_(y)
    x.mul_(y)
    return x * 2


def shifts(wrap):
    compiled, x = wrap(shift), torch.arange(16.0)
    return compiled(x[:4], x[8:12]), compiled(x[:4], x[:4]), x


def test_overlaps_are_still_looked_for():
    assert [traces_of(shifts) for _ in range(2)] == [1, 0]


def test_a_graph_that_needs_eager_gets_no_entry():
    def program(wrap):
        return wrap(lambda x: x.unfold(0, 2, 3).mul_(2))(x := torch.randn(8)), x

    assert [traces_of(program) for _ in range(2)] == [1, 1]
    assert not entries()


def test_a_loaded_backward_pass_takes_batches_and_refuses_a_second():
    def program(wrap):
        compiled, x = wrap(lambda x: x.sin() + x), torch.randn(4, requires_grad=True)
        y = compiled(x)
        return torch.vmap(lambda v: torch.autograd.grad(y, x, v, retain_graph=True))(torch.eye(4))

    assert [traces_of(program) for _ in range(2)] == [1, 0]
    torch.compiler.reset()
    x = torch.randn(4, requires_grad=True)
    y = torch.compile(lambda x: x.sin() + x, backend="fusewright")(x)
    (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="double backward"):
        slope.sum().backward()


def test_an_edited_gradient_of_a_custom_op_is_not_stale():
    def program(wrap):
        x = torch.randn(4, requires_grad=True)
        return torch.autograd.grad(wrap(lambda x: twice(x).sin())(x).sum(), x)

    for slope in 2, 3:
        twice.register_autograd(lambda _, grad, slope=slope: grad * slope)
        assert traces_of(program) == 1


def test_a_function_that_poses_as_pytorchs_is_not_stale():
    for factor in 2, 3:

        @torch.compiler.allow_in_graph
        @functools.wraps(torch.nn.functional.silu)
        def scaled(x, factor=factor):
            return x * factor

        torch.compiler.reset()
        compiled = torch.compile(lambda x: scaled(x) + 1, backend="fusewright")
        assert compiled(torch.ones(2)).tolist() == [factor + 1] * 2


def test_a_parameter_may_be_given_new_data():
    def constrained(layer, x):
        layer.weight.data = torch.renorm(layer.weight.data, 2, 0, 0.25)
        return layer(x)

    ours, x = torch.nn.Linear(4, 4), torch.randn(2, 4)
    theirs = copy.deepcopy(ours)
    got = torch.compile(constrained, backend="fusewright")(ours, x)
    torch.testing.assert_close((got, ours.weight), (constrained(theirs, x), theirs.weight))


def test_a_tensor_subclass_gets_no_entry():
    x = TwoTensor(torch.randn(4), torch.randn(4))
    assert traces_of(lambda wrap: wrap(lambda x: x.sin())(x).b) == 1
    assert not entries()


@pytest.mark.parametrize(
    "change",
    [
        lambda: mock.patch.object(cache_keys, "compiler_digest", lambda: "another version"),
        lambda: torch.compiler.config.patch(cache_key_tag="another tag"),
        lambda: torch.autocast("cpu"),
        lambda: torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
    ],
)
def test_other_surroundings_have_other_entries(change):
    traces_of(softmax)
    with change():
        assert [traces_of(softmax) for _ in range(2)] == [1, 0]
    assert traces_of(softmax) == 0


@pytest.mark.parametrize(
    "switch",
    [
        lambda: torch.compiler.config.patch(force_disable_caches=True),
        lambda: torch._functorch.config.patch(enable_autograd_cache=False),
        lambda: torch._inductor.config.patch(fx_graph_cache=False),
    ],
)
@pytest.mark.filterwarnings("ignore:dynamo_pgo force disabled")
def test_pytorchs_switches_turn_the_cache_off(switch):
    with switch():
        assert traces_of(softmax) == 1
    assert not entries()
    traces_of(softmax)
    with switch():
        assert traces_of(softmax) == 1


@pytest.mark.parametrize(
    "damage", [lambda x: x[:100], lambda x: x.replace(b"aten.mul.", b"aten.add.")]
)
def test_a_damaged_entry_is_replaced(damage):
    traces_of(softmax)
    (entry,) = entries()
    content = entry.read_bytes()
    assert damage(content) != content
    entry.write_bytes(damage(content))
    assert [traces_of(softmax) for _ in range(2)] == [1, 0]


def saved_and_loaded(fn, *args, **options):
    compiled = torch.compile(fn, fullgraph=True, backend="fusewright", **options)
    ahead = compiled.aot_compile((args, {}))
    return torch.compiler.load_compiled_function(io.BytesIO(ahead.serialize(ahead).serialized_data))


def gated(x, weight):
    return functional.max_pool1d(x @ weight, 2).tanh() * 2


def test_aot_compile_trains_at_any_size():
    weight = torch.randn(6, 8, requires_grad=True)
    loaded = saved_and_loaded(gated, torch.randn(5, 6), weight, dynamic=True)
    before = fw.stats().kernel_runs
    for x in torch.randn(5, 6), torch.randn(11, 6):
        ys = loaded(x, weight), gated(x, weight)
        torch.testing.assert_close(*ys)
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), weight) for y in ys))
    assert fw.stats().kernel_runs > before


def test_aot_compile_keeps_the_way_to_eager():
    def through_windows(x):
        return x.unfold(0, 2, 3).mul_(2).sum()

    loaded = saved_and_loaded(shift, torch.ones(4), torch.ones(4))
    torch.testing.assert_close(shifts(lambda _: loaded), shifts(lambda fn: fn))
    x, y = torch.arange(8.0), torch.arange(8.0)
    loaded = saved_and_loaded(through_windows, torch.ones(8))
    torch.testing.assert_close((loaded(x), x), (through_windows(y), y))


def test_aot_compile_takes_a_graph_that_the_cache_does_not():
    def doubled(x):
        return torch.ops.test_caches.twice(x.sin()) + 1

    x = torch.randn(3)
    torch.testing.assert_close(saved_and_loaded(doubled, torch.ones(3))(x), doubled(x))
    assert not entries()


def test_aot_compile_of_a_module():
    model, x = nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6)), torch.randn(4, 6)
    eager = copy.deepcopy(model)
    with torch._dynamo.config.patch(enable_aot_compile=True):
        first, second = (torch.compile(model, fullgraph=True, backend="fusewright") for _ in "12")
        first._aot_compile([ModelInput((x,), {}, [])])
        second._load_aot_compiled_module(first._save_aot_compiled_module())
    for each in second, eager:
        each(x).sin().sum().backward()
    got, expected = (([x.grad for x in m.parameters()], [*m.buffers()]) for m in (model, eager))
    torch.testing.assert_close(got, expected)


def test_aot_compile_says_what_to_do_about_a_symbolic_float():
    def normalized(x, eps):
        return functional.layer_norm(x, [4], eps=eps)

    x = torch.randn(3, 4)
    with pytest.raises(fw.FusewrightError, match="mark_dynamic"):
        saved_and_loaded(normalized, x, 0.5, dynamic=True)
    torch._dynamo.mark_dynamic(x, 0)
    loaded, y = saved_and_loaded(normalized, x, 0.5), torch.randn(7, 4)
    torch.testing.assert_close(loaded(y, 0.5), normalized(y, 0.5))


def test_another_version_refuses_a_saved_graph(monkeypatch):
    compiled = torch.compile(shift, fullgraph=True, backend="fusewright")
    ahead = compiled.aot_compile(((torch.ones(4), torch.ones(4)), {}))
    content = ahead.serialize(ahead).serialized_data
    monkeypatch.setattr(precompiled, "compiler_digest", lambda: "another version")
    with pytest.raises(RuntimeError, match="another version of fusewright"):
        ahead.deserialize(content)


def test_a_graph_that_cannot_be_saved_says_why():
    def through_a_local(x):
        return unnamed(x.sin())

    unnamed = torch.compiler.allow_in_graph(lambda x: x * 2)
    compiled = torch.compile(through_a_local, fullgraph=True, backend="fusewright")
    ahead = compiled.aot_compile(((x := torch.randn(3),), {}))
    torch.testing.assert_close(ahead(x), through_a_local(x))
    with pytest.raises(fw.FusewrightError, match="cannot save this PyTorch graph"):
        ahead.serialize(ahead)


SERVER = """
import sys
from pathlib import Path

import torch
from torch._dynamo.utils import counters

def cached(x, weight):
    return (x @ weight).softmax(1) * x

def whole(x, weight):
    return (x * weight[0]).tanh().sum(1)

def ahead(x, weight):
    return (x - weight.mean(0)).exp().amax(0)

def check(compiled, fn):
    x, weight = torch.randn(5, 8), torch.randn(8, 8, requires_grad=True)
    ys = compiled(x, weight), fn(x, weight)
    torch.testing.assert_close(*[(y, torch.autograd.grad(y.sin().sum(), weight)) for y in ys])

is_first, artifacts = sys.argv[1] == "first", Path("artifacts")
if not is_first:
    assert torch.compiler.load_cache_artifacts(artifacts.read_bytes())
    assert "fusewright" not in sys.modules
check(torch.compile(cached, backend="fusewright"), cached)
with torch._dynamo.config.patch(caching_precompile=True):
    check(torch.compile(whole, backend="fusewright"), whole)
    if is_first:
        artifacts.write_bytes(torch.compiler.save_cache_artifacts()[0])
if is_first:
    example = torch.ones(5, 8), torch.ones(8, 8, requires_grad=True)
    compiled = torch.compile(ahead, fullgraph=True, backend="fusewright")
    compiled.aot_compile((example, {})).save_compiled_function("ahead")
else:
    with open("ahead", "rb") as file:
        check(torch.compiler.load_compiled_function(file), ahead)

import fusewright as fw

hits, misses = (counters["aot_autograd"][f"autograd_cache_{x}"] for x in ("hit", "miss"))
print(hits, misses, fw.stats().compilations > 0, fw.stats().kernel_runs > 0)
"""


def test_a_machine_with_empty_caches_traces_and_compiles_nothing(tmp_path):
    """It is given the artifacts of one, and a file from `aot_compile`, whose graph never ran."""
    (tmp_path / "server.py").write_text(SERVER)

    def run(machine):
        folders = {x: f"{machine}/{x}" for x in ("FUSEWRIGHT_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")}
        command = [sys.executable, "server.py", machine]
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | folders, text=True)

    assert run("first") == "0 3 True True\n"
    assert run("second") == "1 0 False True\n"
