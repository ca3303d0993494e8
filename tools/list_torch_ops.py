"""Rewrites the table in `docs/reference/torch-ops.md` of the ATen ops that fuse.

python tools/list_torch_ops.py
"""

from __future__ import annotations

import collections
from pathlib import Path

from fusewright.frontends.torch.ops import LOWERINGS
from fusewright.frontends.torch.ops.decompositions import BORROWED

OUTPUT = Path(__file__).parents[1] / "docs/reference/torch-ops.md"

# By the module of `frontends/torch/ops` that lowers an op.
TOPICS = {
    "elementwise": "Elementwise",
    "activations": "Activations",
    "creation": "New tensors",
    "views": "Views and copies",
    "joins": "Joins and pads",
    "indexing": "Indexing",
    "scatters": "Writes at indices",
    "reductions": "Reductions",
    "normalizations": "Softmax and norms",
    "products": "Products",
    "convolutions": "Convolutions",
    "pooling": "Pooling",
    "losses": "Losses",
    "random": "Random numbers",
    "foreach": "Lists of tensors",
}

HEAD = "| Kind | Ops |\n|---|---|\n"


def page() -> str:
    found = collections.defaultdict(set)
    for overload, lowering in LOWERINGS.items():
        found[lowering.__module__.rpartition(".")[2]].add(overload.overloadpacket.__name__)
    assert set(found) == set(TOPICS)
    topics = {title: found[module] for module, title in TOPICS.items()}
    topics["Through PyTorch's decompositions"] = set(BORROWED.split())
    rows = (
        f"| {title} | {', '.join(f'`{name}`' for name in sorted(names))} |"
        for title, names in topics.items()
    )
    before, _, rest = OUTPUT.read_text(encoding="utf-8").partition(HEAD)
    return before + HEAD + "\n".join(rows) + rest[rest.index("\n\n") :]


if __name__ == "__main__":
    OUTPUT.write_text(page(), encoding="utf-8")
