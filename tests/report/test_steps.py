"""What a report says of each step: its source lines, its bytes, and its cuts."""

import re

import numpy as np
import pytest
import torch

import fusewright as fw
from tests.frontends.compare import from_source, uniform


def steps_of(report):
    """The lines under each step's title, by its label."""
    steps = {}
    for line in str(report).partition("The loops")[0].splitlines():
        if match := re.match(r" *(\d[\d.]*(?: to [\d.]+)?)\. (.*)", line):
            steps[match[1]] = lines = [match[2]]
        elif line.startswith(" "):
            lines.append(line.strip())
    return steps


def code_of(lines):
    return [line.partition("  ")[2] for line in lines if line.startswith("test_steps.py:")]


def squash(x):
    return np.tanh(x)


def twice(x):
    a = np.sort(squash(x))
    b = np.partition(np.tanh(a), 1)
    return b @ x.T


def test_each_step_has_its_own_lines_although_it_shares_a_kernel():
    steps = steps_of(fw.explain(twice, uniform(50, 70)))
    assert steps["3"][0] == "the kernel of step 1"
    assert list(map(code_of, steps.values())) == [
        ["return np.tanh(x)"],
        ["a = np.sort(squash(x))"],
        ["b = np.partition(np.tanh(a), 1)"],
        ["b = np.partition(np.tanh(a), 1)"],
        ["return b @ x.T"],
    ]
    assert steps["1"][1].startswith(f"test_steps.py:{squash.__code__.co_firstlineno + 1}  ")


def test_every_array_that_passes_between_kernels_has_a_reason(dot):
    def program(x):
        for _ in range(4):
            x = x / x.sum(0) + x.T
            x = x - x.sum(1).max()
        return x

    report = fw.explain(program, uniform(10, 10))
    steps = [step for step in report._steps if step.kernel]
    pairs = [(x, read.array.maker) for x in steps for read in x.reads if read.array.maker in steps]
    assert len(pairs) > 3
    for reader, maker in pairs:
        assert maker in reader.cuts or reader in maker.cuts
    assert "Not drawn" not in report._repr_html_()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("x * x + x", "reads 800 B, writes 800 B"),
        ("(x + y).sum(1)", "reads 960 B, writes 40 B"),
        ("x[2] * 2", "reads 160 B, writes 160 B"),
        ("x[:2, ::2] - x[3:, ::2]", "reads 320 B, writes 160 B"),
        ("x[1:] - x[:-1]", "reads 800 B, writes 640 B"),
        ("x[i]", "reads 336 B, writes 320 B"),
        ("y > 0", "reads 160 B, writes 100 B"),
        ("np.sort(x)", "reads 800 B, writes 800 B"),
    ],
)
def test_the_bytes_are_those_of_the_elements_that_are_needed(source, expected):
    x, repeated = np.ones((5, 20)), np.broadcast_to(np.ones(20), (5, 20))
    (step,) = steps_of(fw.explain(from_source(source), x, repeated, np.array([0, 3]))).values()
    assert expected in step


def test_the_layers_of_a_model_are_shown_once():
    def model(x, weights):
        for w in weights:
            x = np.sort(x * w)
        return x

    report = fw.explain(
        model, uniform(4, 4), [uniform(4, 4) for _ in range(100)], target="cuda:sm_90"
    )
    assert repr(report) == "100 kernels, 100 host ops"
    assert list(steps_of(report).items())[2:] == [("3 to 200", ["steps 1 to 2, 99 more times"])]


class Gate(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(8), requires_grad=False)

    def forward(self, x):
        y = (x * self.scale).sort().values
        torch._dynamo.graph_break()
        return y.exp()


def test_a_module_has_its_lines_its_names_and_its_graph_breaks():
    report = fw.explain(Gate(), torch.ones(3, 8))
    steps = steps_of(report)
    assert code_of(steps["1"]) == code_of(steps["2"]) == ["y = (x * self.scale).sort().values"]
    assert code_of(steps["3"]) == ["return y.exp()"]
    assert steps["3"][-1] == "not fused with step 2: PyTorch broke its graph between them"
    assert "<code>self.scale</code>" in report._repr_html_()
