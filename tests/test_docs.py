"""Every Python example in the README and the docs runs. A page's examples make one program.

A block that is marked `text output` is part of what they print. It may differ in the numbers of
names such as `T1`, and in files' names and line numbers. A line of `...` stands for any lines.
A page that has a `text output for AVX2` is compiled for that, on a machine that has it.
"""

import os
import re
import runpy
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[1]


def program_of(markdown):
    """The code of the Python blocks, each line where it is on the page, for tracebacks' sake."""
    program = ""
    for token in MarkdownIt().parse(markdown):
        if token.type == "fence" and token.info.split()[:1] == ["python"]:
            program += "\n" * (token.map[0] + 1 - program.count("\n")) + token.content
    return program


def unnumbered(text):
    text = re.sub(r"\b([Tivx])\d+\b", r"\1", text)
    return re.sub(r"\S+\.py(:\d+)?|^ +\d+(?=  )", "", text, flags=re.MULTILINE)


def is_shown(block, printed):
    parts = re.split(r"^ *\.\.\.\n", unnumbered(block), flags=re.MULTILINE)
    pattern = ".*?".join(map(re.escape, parts))
    return any(parts) and bool(re.search(pattern, unnumbered(printed), re.DOTALL))


def anchors_of(page):
    """As GitHub makes them of headings."""
    tokens = MarkdownIt().parse(page.read_text("utf-8"))
    headings = (text.content for tag, text in pairwise(tokens) if tag.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    """The file and the anchor of each link within the repository."""
    tokens = MarkdownIt().enable("table").parse(page.read_text("utf-8"))
    for part in (part for token in tokens for part in token.children or ()):
        if (link := part.attrs.get("href") or part.attrs.get("src")) and "://" not in link:
            path, _, anchor = link.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


PROGRAMS = {
    page.relative_to(ROOT).as_posix(): program
    for page in [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if (program := program_of(page.read_text(encoding="utf-8")))
}


def test_only_python_blocks_are_taken_and_they_keep_their_lines():
    page = "```python\na = 1\n```\n```sh\nls\n```\n- An item:\n  ```python\n  b = a\n  ```\n"
    lines = enumerate(program_of(page).splitlines(), start=1)
    assert {number: line for number, line in lines if line} == {2: "a = 1", 9: "b = a"}


def test_an_output_must_have_the_lines_that_are_shown_in_their_order():
    printed = "T1 = 5\n    12  /tmp/a.py:3 b\nc\n"
    assert is_shown("T2 = 5\n     7  x.py:9 b\n", printed) and is_shown("T1 = 5\n...\nc\n", printed)
    for block in "T1 = 6\n", "T1 = 5\nc\n", "c\n...\nT1 = 5\n", "...\n", "":
        assert not is_shown(block, printed)


@pytest.mark.parametrize("page", PROGRAMS)
def test_the_examples_run(page, tmp_path):
    # A process of its own gives a page what a reader has: no kernel compiled, no setting changed.
    script = tmp_path / f"{Path(page).name}.py"
    script.write_text(PROGRAMS[page], encoding="utf-8")
    # FallbackWarning is a UserWarning, and an example that falls back shows nothing.
    command = [sys.executable, "-W", "error::UserWarning", script]
    tokens = MarkdownIt().parse((ROOT / page).read_text(encoding="utf-8"))
    outputs = [token.content for token in tokens if token.info == "text output"]
    for_avx2 = [token.content for token in tokens if token.info == "text output for AVX2"]
    environment = dict(os.environ)
    if for_avx2 and "X86_V3" in np.show_config("dicts")["SIMD Extensions"].get("found", ()):
        environment["FUSEWRIGHT_CPU"] = "x86-64-v3"
        outputs += for_avx2
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for output in outputs:
        assert is_shown(output, result.stdout), output


@pytest.mark.parametrize(
    "page",
    sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]),
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
def test_each_link_leads_to_a_file_and_a_heading(page):
    broken = [
        (path, anchor)
        for path, anchor in links_of(page)
        if not path.exists() or (anchor and anchor not in anchors_of(path))
    ]
    assert broken == []


def test_the_contents_list_every_page():
    contents = ROOT / "docs/README.md"
    listed = {path for path, _ in links_of(contents)}
    assert set(ROOT.glob("docs/**/*.md")) - listed == {contents}


def test_the_table_of_ops_is_what_the_code_gives():
    tool = runpy.run_path(str(ROOT / "tools/list_ops.py"))
    page = tool["OUTPUT"].read_text(encoding="utf-8")
    assert page == tool["page"](), "run `python tools/list_ops.py`"
    fused, hosted = page.split("## Host ops")
    for name in ("`hypot`", "`nanmax`", "`roll`", "`matmul`", "`scipy.special.expit`", "`mgrid[]`"):
        assert name in fused and name not in hosted
    for name in ("`median`", "`sort`", "`unique`"):
        assert name in hosted and name not in fused
