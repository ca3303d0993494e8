"""The lowerings against eager PyTorch. `python -m tests.torch_backend.opinfo` runs every sample."""

import functools
import itertools
import random
import runpy
from pathlib import Path

import pytest
import torch
from torch.nn import functional

import fusewright as fw
from fusewright.frontends.torch.ops import LOWERINGS, decompositions
from tests.torch_backend import opinfo
from tests.torch_backend.cases import GROUPS, case, normal
from tests.torch_backend.harness import check

pytestmark = pytest.mark.filterwarnings("ignore")
aten = torch.ops.aten


def samples(infos, dtype):
    """Of each op's first samples, in a seeded order, those that use an overload that is new."""
    wanted = {*LOWERINGS, *decompositions()}
    for info in infos:
        cases = list(itertools.islice(opinfo.cases_of(info, dtype), 40))
        random.Random(info.full_name).shuffle(cases)
        for each in cases:
            sizes = [x.numel() for x in each.tensors]
            if each.overloads & wanted and 0 not in sizes and sizes[:1] != [1]:
                wanted -= each.overloads
                yield each


IN_BFLOAT16 = random.Random(0).sample(list(opinfo.INFOS.values()), 60)
CASES = {
    **GROUPS,
    "opinfo_float32": lambda: samples(opinfo.INFOS.values(), torch.float32),
    "opinfo_bfloat16": lambda: samples(IN_BFLOAT16, torch.bfloat16),
}


@functools.cache
def outcome_of(group):
    return opinfo.check_all(list(CASES[group]()))


@pytest.mark.parametrize("group", CASES)
def test_results_and_gradients_match_eager(group):
    assert not outcome_of(group).failures
    assert outcome_of(group).lowered


def test_every_lowering_ran_in_a_kernel():
    covered = {aten.clone.default}.union(*(outcome_of(x).lowered for x in CASES))
    # Only a GPU's graphs have these, and `tests/cuda` runs them.
    covered |= {aten._fused_rms_norm.default, aten._fused_rms_norm_backward.default}
    missing = sorted(map(str, set(LOWERINGS) - covered))
    assert not missing, f"add a case to cases.py for each of {missing}"


def test_a_wrong_lowering_is_caught(monkeypatch):
    monkeypatch.setitem(LOWERINGS, aten.tanh_backward.default, LOWERINGS[aten.mul.Tensor])
    (failure,) = check([case(torch.tanh, normal(5))]).failures
    assert "value 1" in failure


def test_sizes_may_be_symbolic():
    def function(x, weight):
        n = x.shape[1]
        y = functional.group_norm(x, 2, weight).roll(n // 4, 2)[:, 1:, -3:] * n
        return functional.pad(y, (n, -1)).var(-1), x.tril(n - 5) + torch.arange(1, n + 1)[:, None]

    outcome = check([case(function, normal(3, 6, 7), normal(6))], dynamic=True)
    assert not outcome.failures and not outcome.declined


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_triangle_may_lie_far_outside_its_matrix(dynamic):
    def function(x):
        return [f(x, k) for f in (torch.tril, torch.triu) for k in (-(2**62), -4, 5, 2**62)]

    outcome = check([case(function, normal(4, 5)), case(function, normal(1, 3))], dynamic)
    assert not outcome.failures and not outcome.declined


ROWS, ONE = torch.ones(2, 3), torch.tensor([1, 1])
BAD_INPUT = {
    "embedding": (lambda i: functional.embedding(i, ROWS), -ONE),
    "index_select": (lambda i: ROWS.index_select(1, i), ONE + 2),
    "second_index": (lambda i: ROWS[i * 0, i], ONE + 2),  # Flattened, this would be in range.
    "scatter": (lambda i: ROWS.scatter(1, i[:, None], 2.0), -ONE),
    "index_add": (lambda i: ROWS.index_add(0, i, ROWS), ONE + 1),
    "index_put": (lambda i: ROWS.index_put([i, i * -4], ROWS[:, 0]), ONE),
    "bucketize": (lambda x: torch.bucketize(x, x), ROWS),
    "class": (lambda i: functional.cross_entropy(ROWS, i), -ONE),
    "probability": (lambda p: functional.binary_cross_entropy(p, p * 0), ROWS * 2),
    "bernoulli": (torch.bernoulli, ROWS * 2),
    "remainder": (lambda i: i % 0, ONE),
    "overflow": (lambda x: x.masked_fill(x > 0, 1e9), ROWS.half()),
}


@pytest.mark.parametrize("name", BAD_INPUT)
def test_bad_input_raises_as_in_eager(name):
    function, argument = BAD_INPUT[name]
    with pytest.raises((IndexError, RuntimeError)) as expected:
        function(argument)
    with pytest.raises(expected.type) as got:
        torch.compile(function, backend="fusewright")(argument)
    assert str(expected.value) in str(got.value)


OPTIMIZERS = {
    "sgd": functools.partial(torch.optim.SGD, momentum=0.9, weight_decay=0.1, nesterov=True),
    "adam": functools.partial(torch.optim.Adam, amsgrad=True, weight_decay=0.1, foreach=True),
    "adamw": functools.partial(torch.optim.AdamW, foreach=False),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_follows_eager_with_no_op_in_aten(name):
    def train(compile):
        weights = [normal(5, 19), normal(7)]
        step = compile(OPTIMIZERS[name](weights, lr=0.1).step)
        for _ in range(3):
            for weight in weights:
                weight.grad = weight.detach().sin()
            before = fw.stats()
            step()
        return weights, before

    got, before = train(torch.compile(backend="fusewright"))
    assert fw.stats().kernel_runs > before.kernel_runs
    assert fw.stats().host_op_runs == before.host_op_runs
    torch.testing.assert_close(got, train(lambda step: step)[0])


def test_the_list_of_ops_is_what_the_code_gives():
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools/list_torch_ops.py"))
    assert tool["OUTPUT"].read_text(encoding="utf-8") == tool["page"](), "run the tool"
