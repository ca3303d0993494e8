"""Keeps text from being read as DOT, and runs Graphviz."""

from __future__ import annotations

import html
import re
import subprocess
from collections.abc import Sequence

import graphviz

from fusewright.errors import FusewrightError
from fusewright.report import wording

_TIME_LIMIT_S = 60
_MAX_LINE = 60
_FONT = {"fontname": "Helvetica,Arial,sans-serif", "fontsize": "11", "fontcolor": "#1f2933"}

GREY, LINE = "#616e7c", "#9aa5b1"


class NoPictures(FusewrightError):
    """Graphviz is absent, or has failed."""


def new_graph(name: str, **attributes: str) -> graphviz.Digraph:
    return graphviz.Digraph(
        name,
        graph_attr={**_FONT, "nodesep": "0.2", "ranksep": "0.25", "tooltip": " ", **attributes},
        node_attr={
            **_FONT,
            "shape": "box",
            "style": "filled,rounded",
            "fillcolor": "white",
            "color": LINE,
            "margin": "0.1,0.04",
            "height": "0.25",
            "width": "0.3",
        },
        edge_attr={**_FONT, "fontsize": "9", "fontcolor": GREY, "color": LINE, "arrowsize": "0.6"},
    )


def label(*lines: str, width: int = _MAX_LINE) -> str:
    """DOT gives a meaning to backslashes, to entities and to a text in angle brackets."""
    printable = ("".join(x if x.isprintable() else "?" for x in line) for line in lines if line)
    parts = (html.escape(wording.shortened(line, width)) for line in printable)
    return r"\n".join(map(graphviz.escape, parts))


def render(graphs: Sequence[graphviz.Digraph]) -> list[str]:
    """An `<svg>` element for each graph. One process draws them all."""
    source = "".join(graph.source for graph in graphs).encode()
    try:
        done = subprocess.run(
            ["dot", "-Tsvg"], input=source, capture_output=True, timeout=_TIME_LIMIT_S
        )
    except OSError:
        raise NoPictures(
            "pictures need Graphviz's `dot` program on PATH: install it with "
            "`apt install graphviz`, `brew install graphviz` or `winget install graphviz`"
        ) from None
    except subprocess.TimeoutExpired:
        raise NoPictures(f"Graphviz drew nothing in {_TIME_LIMIT_S} s") from None
    found = re.findall(r"<svg\b.*?</svg>", done.stdout.decode(errors="replace"), re.DOTALL)
    if len(found) != len(graphs):
        cause = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise NoPictures(f"Graphviz's `dot` failed: {cause or f'exit status {done.returncode}'}")
    # Its comments and titles hold names that are only ours, and its ids are not unique in a page.
    return [re.sub(r'<!--.*?-->\n|<title>.*?</title>\n|(?<=<g) id="[^"]*"', "", x) for x in found]


def saved_form(graph: graphviz.Digraph, suffix: str) -> str:
    """The content of a `.dot` or an `.svg` file."""
    return str(graph.source) if suffix == ".dot" else render([graph])[0]
