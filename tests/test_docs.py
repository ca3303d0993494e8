"""Every Python example in the README and the docs runs. A page's examples make one program.

A block that is marked `text output` is what they print, but for the numbers in names such as `T1`.
"""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]


def program_of(markdown):
    """The code of the Python blocks, each line where it is on the page, for tracebacks' sake."""
    program = ""
    for token in MarkdownIt().parse(markdown):
        if token.type == "fence" and token.info.split()[:1] == ["python"]:
            program += "\n" * (token.map[0] + 1 - program.count("\n")) + token.content
    return program


def unnumbered(text):
    return re.sub(r"\b([Tivx])\d+\b", r"\1", text)


PROGRAMS = {
    page.relative_to(ROOT).as_posix(): program
    for page in [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if (program := program_of(page.read_text(encoding="utf-8")))
}


def test_only_python_blocks_are_taken_and_they_keep_their_lines():
    page = "```python\na = 1\n```\n```sh\nls\n```\n- An item:\n  ```python\n  b = a\n  ```\n"
    lines = enumerate(program_of(page).splitlines(), start=1)
    assert {number: line for number, line in lines if line} == {2: "a = 1", 9: "b = a"}


@pytest.mark.parametrize("page", PROGRAMS)
def test_the_examples_run(page, tmp_path):
    # A process of its own gives a page what a reader has: no kernel compiled, no setting changed.
    script = tmp_path / f"{Path(page).name}.py"
    script.write_text(PROGRAMS[page], encoding="utf-8")
    # FallbackWarning is a UserWarning, and an example that falls back shows nothing.
    command = [sys.executable, "-W", "error::UserWarning", script]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for token in MarkdownIt().parse((ROOT / page).read_text(encoding="utf-8")):
        if token.info == "text output":
            assert token.content and unnumbered(token.content) in unnumbered(result.stdout)


@pytest.mark.parametrize(
    "page", [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")], ids=lambda x: x.name
)
def test_each_link_leads_to_a_file(page):
    parts = (
        x for token in MarkdownIt().parse(page.read_text("utf-8")) for x in token.children or ()
    )
    links = [part.attrs.get("href") or part.attrs.get("src") for part in parts]
    local = [link.partition("#")[0] for link in links if link and "://" not in link]
    assert [link for link in local if not (page.parent / link).exists()] == []


def test_the_table_of_ops_is_what_the_code_gives():
    tool = runpy.run_path(str(ROOT / "tools/list_ops.py"))
    page = tool["OUTPUT"].read_text(encoding="utf-8")
    assert page == tool["page"](), "run `python tools/list_ops.py`"
    fused, hosted = page.split("## Host ops")
    for name in ("`hypot`", "`nanmax`", "`roll`", "`matmul`", "`scipy.special.expit`", "`mgrid[]`"):
        assert name in fused and name not in hosted
    for name in ("`median`", "`sort`", "`unique`"):
        assert name in hosted and name not in fused
