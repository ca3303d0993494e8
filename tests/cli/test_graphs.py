"""`graph`, `info` and `cache clear`."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import fusewright as fw
from tests.report.conftest import needed

HLO = """HloModule m
ENTRY main {
  %x = f32[2,3]{1,0} parameter(0)
  %y = f32[2,3]{1,0} parameter(1)
  %e = f32[2,3]{1,0} exponential(%x)
  %n = f32[2,3]{1,0} negate(%y)
  ROOT %sum = f32[2,3]{1,0} add(%e, %n)
}
"""
HOSTILE = '<script>"{a}"\\'


@pytest.fixture(autouse=True)
def files(cli):
    Path("m.hlo").write_text(HLO)
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 17]>
        g (float[N, 4] x) => (float[N, 4] y) { a = Relu(x) b = Relu(a) y = Add(a, b) }"""
    )
    model.graph.node[1].output[0] = model.graph.node[2].input[1] = HOSTILE
    onnx.save(model, "my model.onnx")


def test_a_summary(cli):
    status, output, _ = cli("graph", "my model.onnx")
    assert status == 0 and [" ".join(x.split()) for x in output.splitlines() if x] == [
        "3 ops, of which the longest chain has 3",
        *("1 input:", "x [N,4]", "1 output:", "y [N,4]"),
        *("ops:", "2 Relu", "1 Add"),
    ]


def test_a_summary_counts_what_is_inside_fusions(cli):
    assert "subgraphs:" in cli("graph", Path(__file__).parents[1] / "adapters/module.hlo").output


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--from %x --to sum", ["e [2,3] = exponential(x)", "sum [2,3] = add(e, n)"]),
        ("--from n", ["sum [2,3] = add(e, n)"]),
        ("--from e --to e", []),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_path(cli, options, expected, encoding):
    Path("dump.TXT").write_text(HLO, encoding, newline="\r\n")
    status, output, _ = cli("graph", "dump.TXT", *options.split())
    assert status == 0 and [line.strip() for line in output.splitlines()[1:]] == expected


def test_a_picture_keeps_names_as_text(cli):
    needed("dot")
    assert cli("graph", "my model.onnx", "--to", HOSTILE, "-o", "out.svg").status == 0
    texts = [x.text for x in ElementTree.parse("out.svg").iter("{http://www.w3.org/2000/svg}text")]
    assert sorted(texts) == sorted(["x [N,4]", "Relu", "a", "Relu", HOSTILE])


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("absent.onnx", 2, ["'absent.onnx' does not exist"]),
        ("m.pb", 2, ["'m.pb'", ".onnx", ".hlo"]),
        ("text.onnx", 1, ["text.onnx", "not an ONNX model"]),
        ("cut.hlo", 1, ["cut.hlo"]),
        ("m.hlo --from x --to summ", 2, ["'summ'", "'sum'"]),
        ("m.hlo --from x --to n", 1, ["no path leads from 'x' to 'n'"]),
        ("m.hlo --from sum --to x", 1, ["swap --from and --to"]),
        ("m.hlo -o out.png", 2, ["'out.png'", ".svg or .dot"]),
    ],
)
def test_a_mistake_is_told_in_one_line(cli, line, status, words):
    for name in ("m.pb", "text.onnx", "cut.hlo"):
        Path(name).write_text(HLO[:90])
    assert cli("graph", *line.split()).is_told(status, *words)


def test_clearing_the_cache_deletes_only_its_entries(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("FUSEWRIGHT_CACHE_DIR", str(tmp_path))
    assert "(0 files, 0 B)" in cli("info").output
    fw.jit(lambda x: x + 1)(np.ones(3))
    ours = set(Path("kernels").iterdir())
    for name in ("a.fwk", "kernels/notes.txt", "kernels/mine.fwk", f"kernels/{'0' * 64}.fwk/x"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    before, output = set(Path().rglob("*")), cli("info").output
    assert f"{tmp_path / 'kernels'} ({len(ours)} file" in output and "cuda:sm_90" in output
    assert f"threads   {fw.get_num_threads()}\n" in output
    assert cli("cache", "clear").output.startswith(f"Deleted {len(ours)} file")
    assert ours and set(Path().rglob("*")) == before - ours
