"""The machinery of the torch.compile back end, against eager PyTorch."""

import copy
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import fusewright as fw
from fusewright.errors import PlatformError
from fusewright.frontends.torch import entry

EVENTS = []


@torch.library.custom_op("fusewright_tests::note", mutates_args=())
def note(x: torch.Tensor, label: str) -> torch.Tensor:
    EVENTS.append(label)
    return x + len(label)


@torch.library.custom_op("fusewright_tests::bump", mutates_args=["x"])
def bump(x: torch.Tensor) -> None:
    x.add_(1)


@torch.library.custom_op("fusewright_tests::misdescribed", mutates_args=())
def misdescribed(x: torch.Tensor, how: str) -> torch.Tensor:
    return {"strides": x.t().contiguous().t(), "shape": x[1:].clone(), "dtype": x.double()}[how]


note.register_fake(lambda x, label: torch.empty_like(x))
misdescribed.register_fake(lambda x, how: torch.empty_like(x))


def compiled(fn, **options):
    return torch.compile(fn, backend="fusewright", **{"fullgraph": True} | options)


def sharing(values):
    """For each tensor, the first that has the same memory."""
    tensors = [x for x in tree_leaves(values) if torch.is_tensor(x) and x.numel()]
    storages = [x.untyped_storage().data_ptr() for x in tensors]
    return list(map(storages.index, storages))


def check(fn, *calls, **options):
    """Results, strides, shared memory and the arguments afterwards are eager's. Returns counts."""
    fast, before = compiled(fn, **options), fw.stats()
    for args in calls:
        ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
        got, want = (fast(*ours), ours), (fn(*theirs), theirs)
        torch.testing.assert_close(got, want, check_stride=True)
        assert sharing(got) == sharing(want)
    after = fw.stats()
    return type(after)(*(getattr(after, x) - getattr(before, x) for x in after.__slots__))


def test_the_core_needs_no_torch():
    code = """if True:
        import sys
        sys.modules["torch"] = None
        import numpy as np, fusewright as fw
        assert fw.jit(lambda x: x + 1)(np.ones(3)).sum() == 6
        assert len(fw.explain(lambda x: x + 1, np.ones(3)).kernels) == 1"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("options", [{"mode": "max-autotune"}, {"options": {"trace.enabled": 1}}])
def test_inductors_settings_are_accepted(options):
    assert check(lambda x: x.tanh() * 2, [torch.randn(5)], **options).kernel_runs == 1


def test_layouts_are_eagers():
    def fn(x, y):
        return (x * 2).relu(), x + y, (x + 1).contiguous(), x.sum(1, keepdim=True)

    last = torch.randn(2, 6, 4, 5).contiguous(memory_format=torch.channels_last)
    stepped, repeated = torch.randn(2, 6, 9, 5)[:, :, 1::2], torch.randn(5).expand(2, 6, 4, 5)
    assert check(fn, [last, stepped], [stepped, repeated], dynamic=False).host_op_runs == 0


def test_channels_last_passes_through_convolutions():
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 2, 1), nn.Sigmoid()
    model = nn.Sequential(*layers).to(memory_format=torch.channels_last)
    twin, x = copy.deepcopy(model), torch.randn(2, 3, 6, 6).to(memory_format=torch.channels_last)
    got, want = compiled(model)(x), twin(x)
    torch.testing.assert_close(got, want, check_stride=True)
    got.sum().backward(), want.sum().backward()
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    torch.testing.assert_close(model[0].weight.grad, twin[0].weight.grad, check_stride=True)


def test_results_share_memory_as_in_eager():
    def fn(x):
        y, z = x * 2, x.sort(0).values
        views = y.t(), y[1:, ::2], y.split(2)[1], x[0], z.diagonal(), y.view(torch.int32)
        return y, *views, x * 2, y.clone(), x.clone(), z.clone(), x.clone().view(torch.int32)

    check(fn, [torch.randn(4, 6)])


def test_an_aten_op_gets_the_layout_that_it_would_in_eager():
    def fn(x):
        y = x.sin()
        across = y.t().contiguous()
        return y.as_strided((2, 2), (1, 5), 1) + 1, across.as_strided((3,), (2,)) * 2

    check(fn, [torch.randn(4, 6)], [torch.randn(6, 4).t()], dynamic=False)


def test_a_result_does_not_change_the_layout_that_an_aten_op_reads():
    def fn(x):
        y = x.sin()
        return y.t().sort(0).values, y.contiguous(), y.double().contiguous().float()

    check(fn, [torch.randn(6, 4).t()])


def test_updates_of_arguments():
    def fn(x, y, z):
        old = x.clone()
        x.add_(x.flip(0))
        y[1:, ::2] *= old[1:, ::2]
        z.copy_(old.sort(1).values.t())
        return old, x[1], y.sum()

    check(fn, [torch.randn(5, 4), torch.randn(5, 8)[:, ::2], torch.zeros(4, 5)])


def test_a_swap_and_arguments_that_overlap():
    def swap(x, y):
        old = x.clone()
        x.copy_(y), y.copy_(old)

    def shift(x, y):
        x.mul_(2)
        return x + y

    whole = torch.randn(40)
    check(swap, [torch.randn(7), torch.randn(7)])
    check(shift, [whole[1:], whole[:-1]])


def test_arguments_that_overlap_only_in_a_later_call():
    def fn(x, y, amount):
        x.add_(amount)
        return x * y

    whole, apart = torch.randn(40), [torch.randn(39), torch.randn(39)]
    check(fn, [*apart, 1.5], [*apart, 2.5], [whole[1:], whole[:-1], 3.5])
    check(fn, *([whole[at:][:30], whole[:30], 1.5] for at in (1, 3)))


def test_a_buffer_comes_back_as_an_argument():
    class Recurrence(nn.Module):
        def __init__(self):
            super().__init__()
            self.state = nn.Buffer(torch.arange(4000.0))

        def forward(self, x):
            self.state.add_(1)
            return self.state[:], x * 2

    fast, plain, x = compiled(Recurrence()), Recurrence(), torch.ones(4000)
    torch.testing.assert_close(fast(fast(x)[0]), plain(plain(x)[0]))


def test_writes_into_windows_with_gaps():
    def fn(x):
        y = x * 2
        y[1:, ::2] = x[:-1, 1::2]
        y[:, 0] = x[:, 1]
        return y

    def seen_by_aten(x, row):
        x[0] = row
        return x.sort(0).values

    assert check(fn, [torch.randn(5, 6)]).host_op_runs == 0
    check(seen_by_aten, [torch.randn(5, 12)[:, ::2], torch.randn(6)])


def test_a_cache_is_updated_without_a_copy():
    def fn(keys, values, new, at, step):
        keys.index_copy_(0, at, new * 2)
        values[step : step + 1] = new
        values[at - 1] += new
        return keys[:9].sum(0) + values[:9].sum(0)

    def arguments(step):
        return *(torch.randn(rows, 40) for rows in (900, 900, 1)), torch.tensor([step]), step

    calls = arguments(3), arguments(5)
    check(fn, *calls, dynamic=True)
    with torch.profiler.profile(profile_memory=True) as profile:
        compiled(fn, dynamic=True)(*calls[0])
    assert 0 < max(x.cpu_memory_usage for x in profile.events()) < 1000


def test_a_cache_is_updated_without_a_copy_whatever_the_first_call_was():
    def fn(cache, new):
        cache[2 : 2 + new.shape[0]] = new

    sizes = (9, 3), (900, 800), (900, 3)
    calls = [(torch.randn(rows, 40), torch.randn(new, 40)) for rows, new in sizes]
    check(fn, *calls, dynamic=True)
    twin = compiled(fn, dynamic=True)
    twin(*calls[-1])
    with fw.profile() as profile:
        twin(*calls[-1])
    assert sum(row.bytes for row in profile.rows) == 2 * calls[-1][1].nbytes


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_window_of_a_window_of_a_cache_is_updated_without_a_copy(dynamic):
    def fn(keys, values, new, at, step):
        keys[: new.shape[0], :, step : step + 2] = new
        values[1, :, at] = new[0] * 2
        keys[:, :, at + 20] = new[1]
        values[:, 1:, step] = values[:, :-1, step + 1]
        return keys[:, :, : step + 2].sum(2) + values[:, :, :9].sum(2)

    keys, values = torch.randn(2, 4, 5, 300, 6).unbind()
    call = keys.clone(), values.clone(), torch.randn(3, 5, 2, 6), torch.tensor([8, 3]), 7
    check(fn, call, dynamic=dynamic)
    kept = [x.clone() for x in call[:2]]
    with torch.profiler.profile(record_shapes=True) as profile:
        compiled(fn, dynamic=dynamic)(*kept, *call[2:])
    written = [x.input_shapes[0] for x in profile.events() if x.name == "aten::copy_"]
    assert [3, 5, 2, 6] in written
    assert [4, 4, 6] in written


def test_a_cache_is_updated_from_a_clone_of_itself():
    def fn(x, y, order):
        x[order] = x.clone()
        y.index_copy_(0, order[:3], y.clone()[:3])

    check(fn, [torch.randn(900, 40), torch.randn(900, 40), torch.randperm(900)])


def test_an_update_in_place_spoils_no_other_tensor():
    def fn(x, y, z, at):
        old, new = x * 2, torch.ones(2, 40)
        x[at], y[at] = new, new
        z.copy_(changed := z.index_put([at], new))
        zeros = torch.zeros(9, 40)
        sums = zeros.index_add(0, at, new), zeros.index_add(0, at, -new), zeros
        return x + old, y.t().clone().t(), changed, *sums

    check(fn, [*(torch.randn(900, 40) for _ in range(3)), torch.tensor([1, 4])])


@pytest.mark.parametrize("foreach", [False, True])
def test_an_optimizer_step_writes_in_place(foreach):
    models = [model := nn.Linear(40, 30), copy.deepcopy(model)]
    ours, theirs = (torch.optim.AdamW(x.parameters(), foreach=foreach) for x in models)
    step = compiled(ours.step, fullgraph=False)
    for _ in range(3):
        for one, other in zip(*(x.parameters() for x in models), strict=True):
            one.grad = other.grad = torch.randn_like(one)
        with torch.profiler.profile(record_shapes=True) as profile:
            step()
        theirs.step()
    torch.testing.assert_close(*(x.state_dict() for x in models))
    assert not [
        x for x in profile.events() if x.name[:6] == "aten::" and [30, 40] in x.input_shapes
    ]


@pytest.mark.parametrize(
    "change", [lambda x: x.t().contiguous().t(), torch.Tensor.double, lambda x: x.repeat(2, 1)]
)
def test_an_optimizer_step_follows_new_data(change):
    def train(wrap):
        torch.manual_seed(0)
        weight = nn.Parameter(torch.randn(5, 6))
        optimizer = torch.optim.SGD([weight], 0.125, momentum=0.5)
        optimizer.state[weight]["momentum_buffer"] = torch.ones(5, 6)
        step = wrap(optimizer.step)
        for _ in range(2):
            weight.grad = torch.randn(weight.shape, dtype=weight.dtype)
            step()
            average = optimizer.state[weight]["momentum_buffer"]
            for x in (weight, average):
                x.data = change(x.data)
        return weight, average

    torch.testing.assert_close(train(lambda x: compiled(x, fullgraph=False)), train(lambda x: x))


def test_new_sizes_compile_nothing():
    def fn(x, w):
        y = F.layer_norm(x, x.shape[-1:]).flatten(0, 1) * w / x.shape[1] ** 0.5
        return y[1:].sort(0).values.tanh(), y.view(x.shape[0], -1).softmax(-1), x.shape[0] * 2

    fast, w = compiled(fn, dynamic=True), torch.randn(24, requires_grad=True)
    counts = []
    for shape in ((5, 7), (6, 9), (9, 5), (5, 5)):
        x = torch.randn(*shape, 24)
        got, want = fast(x, w), fn(x, w)
        torch.testing.assert_close(got, want, check_stride=True)
        gradients = [torch.autograd.grad(y[0].sum() + y[1][0, 0], w) for y in (got, want)]
        torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)
        counts.append(fw.stats().compilations + fw.stats().disk_hits)
    assert len(set(counts)) == 1


def test_sizes_that_coincide_only_in_the_first_call():
    def fn(x):
        return (x + 1).reshape(6, -1).t() * 2, x[: x.shape[0] // 4].exp().sum(0)

    check(fn, *([torch.randn(rows, 6)] for rows in (6, 7, 12, 4, 3)), dynamic=True)


def test_an_integer_that_is_no_length_may_be_zero_one_or_negative():
    def fn(x, y):
        n = x.shape[0] - y.shape[0]
        return x * n + x.shape[0] % 2, x.tril(n), x[n + 1] ** n, F.pad(x, (n + 1, 0))

    calls = [(torch.randn(9 + n, 4), torch.randn(9)) for n in (5, 1, 0, 2)]
    assert check(fn, *calls, (torch.randn(8, 4), torch.randn(9)), dynamic=True).traces == 1


def test_widths_and_counts_that_reach_zero_and_one():
    def fn(x, y):
        n = x.shape[0] - y.shape[0]
        return F.pad(x, (n, 1), "reflect") * 2, x.repeat(1, n + 1) * 2

    check(fn, *((torch.randn(9 + n, 4), torch.randn(9)) for n in (2, 1, 0)), dynamic=True)


def test_a_symbolic_integer_that_does_not_fit():
    x = torch.arange(9, dtype=torch.int8)
    check(lambda x, n: (x + n, n**12), (x, 3), (x, 70), (x, 5), dynamic=True)
    check(lambda x, n: x + n, (x, 3), (x, 300), dynamic=True)
    fill = compiled(lambda x, n: x.masked_fill(x > 3, n), dynamic=True)
    assert fill(x, 127)[-1] == 127
    for n in (128, -129):
        with pytest.raises(RuntimeError, match="without overflow"):
            fill(x, n)


def test_sizes_and_numbers_that_depend_on_values():
    def fn(x):
        kept = (x * 2)[x > 0].sin()
        return kept, kept.sum().exp() + x, x * x.max().item(), torch.ones(kept.shape[0] + 1)

    check(fn, [torch.randn(9)], [-torch.rand(9)], [torch.eye(9)[0]])


def test_what_kernels_cannot_read_stays_in_aten():
    def fn(x, empty):
        y = x.tanh() * 3
        spectrum = torch.fft.rfft(y).conj()
        small = y.to(torch.float8_e4m3fn).float()
        elsewhere = y.to("meta").sin().shape
        return spectrum.imag * 2, small + 1, torch.cat([empty, y]).exp(), elsewhere[0]

    assert check(fn, [torch.randn(3, 8), torch.empty(0, 8)]).kernel_runs


def test_constants_and_higher_order_ops():
    def fn(x):
        y = x * torch.tensor([1.0, 2.0, 3.0])
        return torch.cond(y.sum() > 0, lambda z: z.sin(), lambda z: z.cos(), [y]).exp()

    assert check(fn, [torch.ones(3)], [-torch.ones(3)]).kernel_runs


def test_custom_ops_keep_their_order():
    def fn(x, y):
        first = note(x.sin(), "first")
        bump(y)
        return note(y * 2, "second") + note(x.cos(), "third") + first

    EVENTS.clear()
    check(fn, [torch.randn(4), torch.randn(4)])
    assert EVENTS == ["first", "second", "third"] * 2


def test_random_ops_in_aten_draw_eagers_numbers():
    def fn(x):
        return torch.poisson(x.exp()) + torch.randperm(9), torch.poisson(x.exp())

    fast, results = compiled(fn), []
    for each in (fast, fn):
        torch.manual_seed(1)
        results.append(each(torch.ones(9)))
    torch.testing.assert_close(*results)


def test_dropout_follows_the_seed_and_survives_checkpointing():
    def fn(x):
        return checkpoint(lambda y: F.dropout(y * 2), x, use_reentrant=False), F.dropout(x)

    fast, x = compiled(fn), torch.ones(500, requires_grad=True)
    draws = []
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        draws.append(torch.stack(fast(x)))
        torch.testing.assert_close(torch.autograd.grad(draws[-1].sum(), x)[0], draws[-1].sum(0))
    assert torch.equal(draws[0], draws[2]) and not (draws[0] == draws[1]).all(1).any()


def test_wrong_metadata_is_repaired_or_refused():
    x = torch.randn(3, 4)
    fast = compiled(lambda x, how: misdescribed(x, how).exp())
    for how in ("strides", "dtype"):
        torch.testing.assert_close(fast(x, how), x.exp())
    with pytest.raises(fw.FusewrightError, match=r"misdescribed gave a tensor of shape \(2, 4\)"):
        fast(x, "shape")


def test_gradients_that_autograd_leaves_lazy():
    fast, x = compiled(lambda x: x.sin()), torch.randn((), requires_grad=True)
    for loss in (torch.sgn, lambda y: (torch.complex(x.detach(), y).conj() * 2j).real):
        torch.testing.assert_close(*(torch.autograd.grad(loss(y), x) for y in (fast(x), x.sin())))


def test_a_graph_may_be_retained_after_one_that_was_not():
    def fn(x):
        return x.sort(0).values.sin().sum()

    x, results = torch.randn(6, requires_grad=True), []
    for each in (compiled(fn), fn):
        first, second = each(x), each(x * 2)
        steps = (first, False), (second, True), (second, False)
        results.append([torch.autograd.grad(y, x, retain_graph=keep) for y, keep in steps])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("changed", ["argument", "result"])
def test_a_change_to_what_was_saved_as_a_view_raises(changed):
    fast = compiled(lambda x, w: (y := x.sort(0).values, F.linear(y, w)))
    x, w = torch.randn(2, 3, 4, requires_grad=True), torch.randn(4, 4, requires_grad=True)
    y, z = fast(x, w)
    (w if changed == "argument" else y).detach().mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        z.sum().backward()


def test_saved_tensors_may_come_back_with_other_strides():
    x = torch.randn(4, 6).t().requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(lambda y: y.contiguous(), lambda y: y):
        y = compiled(lambda x: x.sin())(x)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], x.cos())


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, at: F.embedding(at, x * 2),
        lambda x, at: x.sin().gather(1, at[None]),
        lambda x, at: F.cross_entropy(x[:2], at),
        lambda x, at: 7 // (at - 9),
        lambda x, at: torch.linalg.cholesky(torch.eye(2) * (5 - at)),
    ],
)
def test_bad_values_raise_as_in_eager_and_change_nothing(fn):
    def counted(count, x, at):
        result = fn(x, at)
        count += 1
        return result

    fast, count, x = compiled(counted), torch.zeros(1), torch.randn(3, 4)
    errors = []
    for each in (counted, fast):
        with pytest.raises((IndexError, RuntimeError)) as caught:
            each(count, x, torch.tensor([1, 9]))
        errors.append((caught.type, str(caught.value)))
    assert errors[0] == errors[1] and count == 0
    torch.testing.assert_close(fast(count, x, torch.tensor([1, 2])), fn(x, torch.tensor([1, 2])))


def test_a_bad_index_repeats_no_custom_op():
    EVENTS.clear()
    with pytest.raises(IndexError, match=r"out of range.* in aten\.embedding"):
        compiled(lambda x, at: F.embedding(note(at, "once"), x))(torch.eye(3), torch.tensor([1, 2]))
    assert EVENTS == ["once"]


def test_shapes_that_do_not_fit_raise():
    fast = compiled(lambda x, y: x + y, fullgraph=False, dynamic=True)
    fast(torch.ones(3), torch.ones(3))
    with pytest.raises(RuntimeError, match="must match the size"):
        fast(torch.ones(3), torch.ones(4))


def test_autocast():
    model = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.LayerNorm(32), nn.Linear(32, 4))
    x, results = torch.randn(8, 16), []
    for each in (compiled(model), model):
        with torch.autocast("cpu", torch.bfloat16):
            y = each(x)
        results.append((y, torch.autograd.grad(y.float().square().mean(), model[0].weight)))
    torch.testing.assert_close(*results, rtol=0.02, atol=0.02)


def test_a_backward_pass_frees_what_was_saved_as_it_goes():
    @torch.library.custom_op("fusewright_tests::count_alive", mutates_args=())
    def count_alive(x: torch.Tensor) -> torch.Tensor:
        return torch.full_like(x, sum(reference() is not None for reference in saved))

    class Probe(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.cumsum(0))
        backward = staticmethod(lambda context, gradient: count_alive(gradient))

    def pack(x):
        saved.append(weakref.ref(x := x.detach().clone()))
        return x

    count_alive.register_fake(torch.empty_like)
    saved, x = [], torch.randn(8, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda x: x):
        y = compiled(lambda x: Probe.apply(x).sin().cumsum(0).sin())(x)
    assert saved and not torch.autograd.grad(y.sum(), x)[0].any()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_kernels_run_on_pytorchs_threads():
    code = """if True:
        import os, torch
        fast = torch.compile(lambda x: x.sin().sum(1), backend="fusewright")
        torch.set_num_threads(1)
        x = torch.ones(999, 999)
        def threads_after(limit):
            torch.set_num_threads(limit)
            before = set(os.listdir("/proc/self/task"))  # One of LLVM's may still be ending.
            torch.testing.assert_close(fast(x), torch.full([999], 840.6295))
            return len(set(os.listdir("/proc/self/task")) - before)
        fast(x)
        assert [threads_after(1), threads_after(3)] == [0, 2]
        before = len(os.listdir("/proc/self/task"))
        x.sin()
        assert len(os.listdir("/proc/self/task")) == before"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_calls_from_several_threads():
    fast, x = compiled(lambda x: x.softmax(-1).sort(0).values * 2), torch.randn(300, 500)
    expected = fast(x)
    with ThreadPoolExecutor(3) as pool:
        assert all(torch.equal(y, expected) for y in pool.map(fast, [x] * 30))


def test_explain_lists_what_runs_in_aten_and_changes_nothing():
    class Model(nn.BatchNorm1d):
        def forward(self, x):
            y = F.dropout(super().forward(x)).sort().values.exp()
            return y.digamma() if y.sum() > 0 else y

    model, x = Model(6), torch.randn(4, 6)
    before = copy.deepcopy(model.state_dict()), torch.get_rng_state(), fw.stats().kernel_runs
    report = fw.explain(model, x)
    assert {"aten.sort", "aten.digamma"} <= set(report.host_ops)
    assert any("exp" in kernel.ops for kernel in report.kernels) and "aten.sort" in str(report)
    after = model.state_dict(), torch.get_rng_state(), fw.stats().kernel_runs
    torch.testing.assert_close(after, before)
    assert repr(fw.explain(compiled(lambda x: x.softmax(-1)), x)) == "1 kernel, 0 host ops"


def test_a_machine_that_cannot_load_code_runs_the_graph_eagerly(monkeypatch):
    def refuse():
        raise PlatformError("no executable memory")

    monkeypatch.setattr(entry, "load_runtime", refuse)
    x, runs = torch.arange(3.0, requires_grad=True), fw.stats().kernel_runs
    with pytest.warns(fw.FallbackWarning, match="no executable memory"):
        torch.compile(lambda x: (x * x).sum(), backend="fusewright")(x).backward()
    assert x.grad.tolist() == [0, 2, 4] and fw.stats().kernel_runs == runs


def test_a_tensor_that_dynamo_takes_for_a_constant():
    @torch.compiler.assume_constant_result
    def weights():
        return torch.arange(4.0)

    def f(x):
        return x * weights() + 1

    x = torch.rand(4)
    torch.testing.assert_close(torch.compile(f, backend="fusewright")(x), f(x))
