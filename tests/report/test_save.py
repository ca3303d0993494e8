"""The page, the pictures and the notebook's display."""

import importlib.util
import random
import re
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

import fusewright as fw
from tests.frontends.compare import uniform

HOSTILE = "<script>alert('1')</script> \"{a|b}\" {{ 7*7 }} &amp; \\N \\"


def program(x):
    e = np.exp(x - x.max(1, keepdims=True))
    x = np.sort(e / e.sum(1, keepdims=True))
    x = x / x.sum(0) + x.T
    return x.sum(1).max()


@pytest.fixture(scope="module")
def report():
    return fw.explain(program, uniform(48, 48))


def loaded(path, source):
    path.write_text(source, encoding="utf-8")
    spec = importlib.util.spec_from_file_location("loaded", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    source = f"def f(d, key, host):\n    return host(d[key] + 1) * 2  # {HOSTILE}.\n"
    function = loaded(tmp_path_factory.mktemp("a & b") / "it's {a}.py", source).f

    def backwards(x):
        return x[::-1].copy()

    function.__qualname__ = backwards.__name__ = HOSTILE
    return fw.explain(function, {'<b>&lt;"': uniform(3, 4)}, '<b>&lt;"', fw.host(backwards))


def texts_of(svg):
    return [x.text for x in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def test_the_page_in_a_browser(report, tmp_path, dot, browser):
    report.save(page := tmp_path / "a page.html")
    seen = browser(
        page,
        """
        const all = selector => [...page.querySelectorAll(selector)];
        const shown = element => element.getBoundingClientRect();
        const folded = page.body.innerText;
        all("details").forEach(details => details.open = true);
        return {
            folded, text: page.body.innerText,
            clusters: all("nav .cluster text").map(x => x.textContent),
            broken: all("a").map(x => x.getAttribute("href") ?? x.getAttribute("xlink:href"))
                .filter(link => link !== null && !page.getElementById(link.slice(1))),
            loads: all("script, link, img, iframe, [src]").length,
            axes: all("#step-1 figure svg").map(x => shown(x).width > 0 && x.textContent),
            beside: shown(all("nav")[0]).right <= shown(all("section")[0]).left,
            overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
        };""",
    )
    assert len(seen["clusters"]) == len(report.kernels)
    assert "1. normalization" in seen["clusters"]
    assert (seen["broken"], seen["loads"]) == ([], 0)
    assert seen["beside"] and not seen["overflows"]
    assert seen["axes"] and all("48" in x for x in seen["axes"])
    assert any("split" in x and "vector" in x for x in seen["axes"])
    for words in (
        "e = np.exp(x - x.max(1, keepdims=True))",
        f"reads {uniform(48, 48).nbytes / 1000:.3g} kB",
        "Not fused with step 3: they reduce along different axes.",
    ):
        assert words in seen["folded"]
    for kernel in report.kernels:
        for listing in (kernel.loops, kernel.llvm, kernel.assembly):
            assert listing.strip() in seen["text"] and listing.strip() not in seen["folded"]


def test_names_and_lines_stay_text_in_a_browser(hostile, tmp_path, dot, browser):
    hostile.save(page := tmp_path / "page.html")
    seen = browser(
        page,
        """
        const texts = selector => [...page.querySelectorAll(selector)].map(x => x.textContent);
        return {title: page.title, scripts: texts("script"), heading: texts("h1"),
            files: texts(".file"), source: texts(".source pre"), graph: texts("nav text")};""",
    )
    assert (seen["title"], seen["heading"]) == (f"{HOSTILE} - fusewright", [HOSTILE])
    assert seen["scripts"] == [] and set(seen["files"]) == {"it's {a}.py"}
    assert len(seen["source"]) == 3 and all(HOSTILE in x for x in seen["source"])
    assert "d['<b>&lt;\"']" in seen["graph"]


def test_the_marked_source_in_a_browser(tmp_path, dot, browser):
    broken = f"print({HOSTILE!r}, 'é')"
    source = f"def f(x):\n\ty = x * x + 1  # {HOSTILE}.\n\té = 0; {broken}\n\treturn y * y - 1\n"
    function = loaded(tmp_path / "f.py", source).f
    fw.explain(function, uniform(9000)).save(page := tmp_path / "page.html")
    seen = browser(
        page,
        """
        const all = selector => [...page.querySelectorAll(selector)];
        const texts = selector => all(selector).map(x => x.textContent);
        const target = link => page.getElementById(link.getAttribute("href").slice(1));
        return {code: texts(".listing code"), marks: texts(".listing td:nth-child(2)"),
            broken: texts("mark"), reasons: texts(".reason"), tags: texts("script"),
            links: all(".listing a").map(x => target(x).textContent),
            overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth};""",
    )
    assert seen["code"] == source.expandtabs(4).splitlines()
    assert seen["marks"] == ["", "compiled 1", "compiled 1, break", "compiled 2"]
    assert (seen["broken"], seen["reasons"]) == ([broken], ["it calls print"])
    assert seen["links"] == ["Region 1, in f", "Region 1, in f", "Region 2, in f"]
    assert seen["tags"] == [] and not seen["overflows"]


def test_names_stay_text_in_svg_and_dot(hostile, tmp_path, dot, monkeypatch):
    monkeypatch.setattr("fusewright.report.drawing.wording.shortened", lambda text, most: text)
    hostile.save(svg := tmp_path / "graph.SVG")
    hostile.save(source := tmp_path / "graph.dot")
    drawn = subprocess.run([dot, "-Tsvg", source], capture_output=True, check=True)
    assert drawn.stderr == b""
    for picture in (svg.read_bytes(), drawn.stdout):
        assert {f"2. host op: {HOSTILE}", "d['<b>&lt;\"']"} <= set(texts_of(picture))
        assert b"<script" not in picture


def test_without_graphviz(report, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    report.save(page := tmp_path / "page.html")
    text = page.read_text("utf-8")
    assert "apt install graphviz" in text and "<svg" not in text
    assert all(x in text for x in ("Loop nest", "LLVM IR", "Assembly", "Not fused"))
    report.save(source := tmp_path / "graph.dot")
    assert source.read_text().count("subgraph cluster") == len(report.kernels)
    assert source.read_text().count('label="1. normalization"') == 1
    with pytest.raises(fw.FusewrightError, match="apt install graphviz"):
        report.save(tmp_path / "graph.svg")
    assert not (tmp_path / "graph.svg").exists()


def test_an_unknown_suffix(report, tmp_path):
    with pytest.raises(ValueError, match=r"report\.pdf.*\.html, \.svg or \.dot"):
        report.save(tmp_path / "report.pdf")
    assert not list(tmp_path.iterdir())


def test_two_displays_in_a_notebook_share_no_anchor_and_style_nothing_else(hostile, dot):
    first, second = hostile._repr_html_(), hostile._repr_html_()
    ids = re.findall(r' id="([^"]*)"', first + second)
    assert len(ids) == len(set(ids)) == 6
    assert "<svg" in first and "<html" not in first and "<script" not in first
    style = re.sub(
        r"/\*.*?\*/|@container[^{]*\{", "", re.search(r"<style>(.*)</style>", first, re.S)[1]
    )
    selectors = [x for rule in re.findall(r"([^{}]+)\{", style) for x in rule.split(",")]
    assert all(selector.strip().startswith(".fusewright") for selector in selectors)


def test_a_call_that_runs_nothing(tmp_path, dot):
    fw.explain(lambda x: x.T, uniform(2, 3)).save(page := tmp_path / "page.html")
    assert "Nothing runs" in page.read_text("utf-8")


def test_a_tangle_of_2000_ops_is_drawn_as_one_narrow_column(tmp_path, dot):
    generator, lines = random.Random(0), ["import numpy as np", "def f(v0):"]
    for at in range(1, 201):
        far = f"v{generator.randrange(at)}"
        lines.append(f"    v{at} = np.sort({'-' * 8}v{at - 1} + {far})")
    source = "\n".join([*lines, "    return v200\n"])
    report = fw.explain(loaded(tmp_path / "tangle.py", source).f, uniform(4, 4))
    assert len(report.fusion.ops) >= 2000
    report.save(svg := tmp_path / "graph.svg")
    assert float(ElementTree.parse(svg).getroot().get("width").removesuffix("pt")) < 700
    assert sum(x.endswith(". pointwise") for x in texts_of(svg.read_bytes())) == 200
