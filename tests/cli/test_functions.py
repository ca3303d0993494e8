"""`explain` and `bench`: the files that they load, their arguments, and each mistake."""

import os
from pathlib import Path

import numpy as np
import pytest

from fusewright.cli import bench
from fusewright.cli.arguments import parse_arguments

MODEL = """\
import numpy as np
import fusewright as fw

size = 3

def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis=axis, keepdims=True))  # é
    return e / e.sum(axis=axis, keepdims=True)

def add(x, y, target=1):
    return x + y * target

@fw.jit
def update(x):
    x += 1
    return {"total": inner(x), "none": None}

@fw.jit
def inner(x):
    return x.sum()

@fw.jit(strict=True)
def branch(x):
    return x if x.sum() > 0 else print(x)

def noisy(x):
    x += np.exp(x) * np.random.normal(size=x.shape)
    print("a step")
    return np.tanh(x).sum()

def idle(x):
    print(x)

def smooth(x):
    for i in range(1, len(x)):
        if x[i] > 0:
            x[i] += 0.5 * x[i - 1]
"""


@pytest.fixture(autouse=True)
def model(cli):
    Path("model.py").write_text(MODEL, encoding="utf-8")


def test_explain_prints_the_report(cli):
    status, output, errors = cli("explain", "model.py:softmax", "f32[40,10]")
    assert (status, errors) == (0, "")
    assert output.startswith("1 kernel, 0 host ops\n\n1. normalization")
    assert "model.py:7  e = np.exp(" in output and "reads 1.6 kB" in output


def test_a_native_loop_is_explained_and_benchmarked(cli):
    status, output, errors = cli("explain", "model.py:smooth", "f64[5000]")
    assert (status, errors) == (0, "") and "1. loop, 4999 trips" in output and "0 breaks" in output
    status, output, errors = cli("bench", "model.py:smooth", "f64[5000]")
    assert (status, errors) == (0, "") and "model.py:35  loop" in output
    assert output.endswith("The results match.\n")


def test_explain_writes_a_page_for_a_gpu(cli):
    words = (
        "model.py:add",
        "f32[4]",
        "-1.5",
        "target=-2",
        "--target",
        "CUDA:sm_90",
        "-o",
        "a b.html",
    )
    assert cli("explain", *words) == (0, "1 kernel, 0 host ops. Wrote a b.html\n", "")
    assert ".target sm_90" in Path("a b.html").read_text("utf-8")


@pytest.mark.parametrize(
    "words",
    [["f32[4,10]"], [" F32 [ 4 , 10 ] "], ["Float32[4,1_0,]"], ["f32[4,", "10]"], ["'f32[4,10]'"]],
)
def test_the_spellings_of_a_shape(words):
    (array,), _ = parse_arguments(words)
    assert (array.dtype, array.shape, array.flags.c_contiguous) == (np.float32, (4, 10), True)
    assert array.min() > 0 and array.max() <= 1


def test_the_other_arguments():
    np.save("saved x.npy", np.arange(3))
    words = "i8[50] bool[7] c64[2] bf16[] f64[0,9] 3 -1e-3 -inf 2j true None axis=(0,1) mode=same"
    args, kwargs = parse_arguments([*words.split(), "y=saved x.npy"])
    forms = [(x.dtype.name, x.shape) for x in args[:5]]
    assert forms == [
        ("int8", (50,)),
        ("bool", (7,)),
        ("complex64", (2,)),
        ("bfloat16", ()),
        ("float64", (0, 9)),
    ]
    assert set(args[0]) == {0, 1}  # The shortest axis has two elements.
    assert list(map(repr, args[5:])) == ["3", "-0.001", "-inf", "2j", "True", "None"]
    assert kwargs.pop("y").tolist() == [0, 1, 2] and kwargs == {"axis": (0, 1), "mode": "same"}


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("absent.py:f f32[4]", 2, ["'absent.py' does not exist", "model.py:softmax"]),
        (r"C:\a\absent.py:f", 2, [r"'C:\a\absent.py' does not exist"]),
        (r"C:\a\model.py f32[4]", 2, [r"'C:\a\model.py' names no function", "FILE.py:FUNC"]),
        ("model.py f32[4]", 2, ["'model.py' names no function", "FILE.py:FUNC"]),
        (".:f", 2, ["is a folder"]),
        ("model.py:sofmax f32[4]", 2, ["'sofmax'", "model.py:softmax"]),
        ("model.py:zzz", 2, ["'zzz'", "model.py:softmax, model.py:add"]),
        ("model.py:size", 2, ["'size'", "of type int"]),
        *(
            (f"model.py:softmax {shape}", 2, [repr(shape), "'f32[4096,1024]'"])
            for shape in (
                "f33[4]",
                "f32[4",
                "f32(4,5)",
                "f32[4x5]",
                "f32[-1]",
                "f32[1.5]",
                "[4,5]",
                "f32",
            )
        ),
        (f"model.py:softmax f32[{10**9},{10**9}]", 2, ["too large"]),
        ("model.py:softmax model.py.npy", 2, ["'model.py.npy' does not exist"]),
        ("model.py:softmax f32[4] --fast", 2, ["no option --fast"]),
        ("model.py:add f32[4] f32[5]", 1, ["add fails", "(4,) (5,)", "model.py, line 11"]),
        ("model.py:add f32[4]", 1, ["add fails", "missing 1 required positional argument: 'y'"]),
        ("model.py:branch f32[4]", 1, ["model.py:24: cannot compile branch"]),
    ],
)
@pytest.mark.parametrize("command", ["explain", "bench"])
def test_a_mistake_is_told_in_one_line(cli, command, line, status, words):
    assert cli(command, *line.split()).is_told(status, *words)


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ("-o out.pdf", 2, ["'out.pdf'", ".html or .svg or .dot"]),
        ("-o absent/out.html", 2, ["there is no folder 'absent'"]),
        ("-o taken.dot", 1, ["cannot write 'taken.dot'"]),
        ("--target gpu", 1, ["'gpu'", "cuda:sm_90"]),
    ],
)
def test_a_bad_option(cli, options, status, words):
    os.mkdir("taken.dot")
    assert cli("explain", "model.py:softmax", "f32[4]", *options.split()).is_told(status, *words)


@pytest.mark.parametrize(
    "content",
    [
        MODEL.encode("utf-8-sig"),
        MODEL.replace("\n", "\r\n").encode(),
        MODEL.replace("\n", "\r").encode(),
        MODEL.replace("    ", "\t").rstrip().encode(),
        f"# coding: cp1252\n{MODEL}".encode("cp1252"),
    ],
    ids=["bom", "crlf", "cr", "tabs", "cp1252"],
)
def test_a_file_as_people_save_it(cli, content):
    (path := Path("my models", "random v1.2.PY")).parent.mkdir()
    path.write_bytes(content)
    assert "keepdims=True))  # é\n" in cli("explain", f"{path}:softmax", "f32[4]").output


@pytest.mark.parametrize("statement", ["from helpers import f", "from .helpers import f"])
def test_a_file_imports_its_neighbours_and_is_not_run_as_a_script(cli, statement):
    os.mkdir("code_base")
    if "." in statement:
        Path("code_base/__init__.py").touch()
    Path("code_base/helpers.py").write_text("def f(x): return -x")
    script = (
        "import argparse; argparse.ArgumentParser().parse_args()\nassert __name__ != '__main__'"
    )
    Path("code_base/random.py").write_text(f"{statement}\n{script}")
    assert (
        "helpers.py:1  def f(x): return -x"
        in cli("explain", "code_base/random.py:f", "f32[4]").output
    )


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"\nimport absent_module", ["ModuleNotFoundError", "absent_module", "bad.py, line 2"]),
        (b"def f(:", ["SyntaxError", "bad.py, line 1"]),
        (b"raise ValueError('one\\ntwo')", ["ValueError: one two"]),
        (b"import sys; sys.exit(0)", ["SystemExit"]),
        ("def f(x): return x".encode("utf-16"), ["Error"]),
    ],
)
def test_a_file_that_fails_on_import(cli, content, words):
    Path("bad.py").write_bytes(content)
    assert cli("explain", "bad.py:f").is_told(1, "cannot import 'bad.py'", *words)


def test_bench_of_a_jitted_function_that_writes_and_calls_another(cli, monkeypatch):
    launches = []

    def counted(call):
        with bench.profile() as p:
            call()
        launches.append(len(p.rows))
        return 0.003 / 2 ** len(launches)

    monkeypatch.setattr(bench, "median_seconds", counted)
    status, output, errors = cli("bench", "model.py:update", "f64[5,6]")
    assert (status, errors) == (0, "") and launches[0] == 0 < launches[1]
    assert "NumPy       1.5 ms\nfusewright  750 us\nspeed-up    2.00x\n" in output
    assert "model.py:15" in output and output.endswith("The results match.\n")


def test_a_function_with_breaks(cli):
    status, output, errors = cli("explain", "model.py:noisy", "f64[9000]")
    assert (status, errors) == (0, "") and "2 breaks" in output and "^ it calls print" in output
    status, output, errors = cli("bench", "model.py:noisy", "f64[9000]")
    assert (status, errors) == (0, "") and "^ it calls print" in output
    assert output.startswith("first call") and output.endswith("The results match.\n")
    assert cli("bench", "model.py:idle", "f64[9]").is_told(1, "cannot compile idle")


def test_bench_fails_on_a_wrong_result(cli, monkeypatch):
    monkeypatch.setattr(bench, "jit", lambda function, strict: lambda x: function(x) * 1.001)
    assert cli("bench", "model.py:softmax", "f32[9]").is_told(1, "differ")


def test_a_torch_model(cli):
    Path("net.py").write_text("import torch\nnet = torch.nn.LayerNorm(8)\n")
    assert "1. normalization" in cli("explain", "net.py:net", "f32[3,8]").output
    status, output, _ = cli("bench", "net.py:net", "f32[3,8]")
    assert status == 0 and "PyTorch" in output and "normalization" in output
