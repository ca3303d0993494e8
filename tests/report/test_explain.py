import dataclasses
import re
import textwrap

import llvmlite.binding as llvm
import numpy as np
import pytest

import fusewright as fw
from fusewright.ir import Fusion, Parallel
from tests.frontends.compare import from_source, uniform


def layers(x, axis=1):
    x = np.sort(np.tanh(x * 2))
    x = np.partition(np.tanh(x * 2), 1)
    return x.max(axis)


def test_attributes():
    report = fw.explain(layers, uniform(5, 7), axis=0)
    assert isinstance(report.fusion, Fusion)
    assert str(report.fusion) == str(fw.trace(layers, uniform(5, 7), axis=0))
    assert report.host_ops == ["sort", "partition"]
    assert [(kernel.scheduler, kernel.ops) for kernel in report.kernels] == [
        ("pointwise", ["multiply", "tanh"]),
        ("pointwise", ["multiply", "tanh"]),
        ("reduction", ["max"]),
    ]


def test_a_kernel_has_its_loops_its_llvm_and_its_assembly():
    (kernel,) = fw.explain(lambda x: np.sqrt(x), uniform(5, 7)).kernels
    module = llvm.parse_assembly(kernel.llvm)
    module.verify()
    defined = [function.name for function in module.functions if not function.is_declaration]
    assert any(f"{name}:" in kernel.assembly for name in defined)
    assert all("sqrt" in text for text in (kernel.loops, kernel.llvm, kernel.assembly))


def test_the_text_lists_the_steps_in_order_and_each_kernel_once():
    report = fw.explain(fw.jit(layers), uniform(5, 7))
    lines = str(report).splitlines()
    assert [line for line in lines if line[:1].strip()] == [
        "3 kernels, 2 host ops",
        "1. pointwise: multiply, tanh",
        "2. host op: sort",
        "3. the kernel of step 1",
        "4. host op: partition",
        "5. reduction: max",
        "The loops of step 1:",
        "The loops of step 5:",
    ]
    for kernel in report.kernels:
        assert str(report).count(textwrap.indent(kernel.loops, "    ")) == 1
    assert [line for line in lines if line.startswith("    not fused")] == [
        "    not fused with step 2: sort has no kernel",
        "    not fused with step 4: partition has no kernel",
    ]


def test_the_loops_of_a_hand_schedule():
    def by_hand(fusion):
        (out,) = fusion.outputs
        out.split(1, 4).parallelize(0, Parallel.BLOCK_X).parallelize(2, Parallel.UNROLL)

    text = str(fw.explain(fw.jit(lambda x: -x, schedule=by_hand), uniform(5, 7)))
    assert text.startswith("1 kernel, 0 host ops\n\n1. manual: negative\n")
    assert re.search(r"# i0=5, i1=7, i\d+=2\n    tasks x0 < i0:\n", text)
    assert "unroll x5 < 4:" in text
    assert "v0 = T0[x0 * i1 + x4 * 4 + x5]" in text


@pytest.mark.parametrize(
    ("source", "summary"),
    [("x.T", "0 kernels, 0 host ops"), ("-np.sort(x)", "1 kernel, 1 host op")],
)
def test_the_summary(source, summary):
    assert repr(fw.explain(from_source(source), uniform(5, 7))) == summary


@pytest.mark.parametrize(
    ("source", "word"),
    [
        ("x[i]", "check_index("),
        ("np.concatenate([x, y])", "if "),
        ("x.T.copy()", "transpose("),
        ("x.astype(np.float32)", "f32("),
        ("x.max(1)", "max(the lanes of "),
    ],
)
def test_the_loops_show_what_is_done(source, word):
    (kernel,) = fw.explain(from_source(source), uniform(5, 7), uniform(5, 7), np.arange(3)).kernels
    assert word in kernel.loops


def test_nothing_is_run_or_written():
    x, before = uniform(5, 7), fw.stats()
    str(fw.explain(from_source("x += 1; np.sort(x)[i]"), x, None, np.array([99])))
    assert dataclasses.replace(fw.stats(), traces=before.traces) == before
    np.testing.assert_array_equal(x, uniform(5, 7))


@pytest.mark.parametrize(
    ("source", "target", "error", "message"),
    [
        ("-x", "abacus", fw.FusewrightError, "unknown target 'abacus'"),
        ("x if x.sum() > 0 else -x", "cpu", fw.UnsupportedError, "<case>"),
        ("x + x.T", "cpu", ValueError, r"\(5, ?7\).*\(7, ?5\)"),
    ],
)
def test_errors(source, target, error, message):
    with pytest.raises(error, match=message):
        fw.explain(from_source(source), uniform(5, 7), target=target)


def test_the_text_for_a_gpu_has_the_ptx():
    text = str(fw.explain(np.sqrt, np.ones(1000, np.float32), target="cuda:sm_90"))
    assert ".target sm_90" in text and "sqrt.rn.f32" in text
