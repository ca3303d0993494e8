"""Writes `docs/torch-ops.md`: which of ATen's ops fuse.

python tools/list_torch_ops.py
"""

from __future__ import annotations

import collections
from pathlib import Path

from fusewright.frontends.torch.ops import LOWERINGS
from fusewright.frontends.torch.ops.decompositions import BORROWED

OUTPUT = Path(__file__).parents[1] / "docs/torch-ops.md"

# By the module of `frontends/torch/ops` that lowers an op.
TOPICS = {
    "elementwise": "Elementwise",
    "activations": "Activations",
    "creation": "New tensors",
    "views": "Views and copies",
    "joins": "Joins and pads",
    "indexing": "Indexing",
    "reductions": "Reductions",
    "normalizations": "Softmax and norms",
    "products": "Products",
    "losses": "Losses",
    "random": "Random numbers",
    "foreach": "Lists of tensors",
}

PAGE = """\
# PyTorch ops that fuse

`python tools/list_torch_ops.py` writes this page from the code. Names are ATen's. A function that
PyTorch builds from these, such as `cross_entropy`, `rms_norm` or an optimizer's step, fuses too.
Every other op runs in ATen between kernels, and `fw.explain` lists those of a given model.

| Kind | Ops |
|---|---|
{rows}

## Calls that still run in ATen

| Op | When |
|---|---|
| Any | A tensor is empty, complex or sparse, or its size depends on data. A number does not fit the dtype. |
| `index_put` | Unless it is `x[mask] = number`. So the gradients of `x[index]` and of `embedding` run in ATen. |
| `scatter`, `scatter_add` | Unless each line along the axis gets one element, as in the gradient of `max(dim)` |
| `cat`, `stack` | There are more than 16 pieces. |
| Reflection and replication pads | A width is negative. |
| Random ops | They are given a `generator`. |

## Numbers

Types are promoted as in eager. An op on bfloat16 or float16 works in float32 and rounds its result,
also inside a kernel. Variances and norms subtract the mean first, and long sums are carried in
double precision. An index out of range, or an integer divided by zero, raises eager's exception.

Random numbers come from Philox4x32-10 inside the kernel. Each run of a graph draws one seed from
PyTorch's generator, so they follow `torch.manual_seed`, whatever the layout and the number of
threads. They are not the numbers that eager draws. Dropout saves its mask for the backward pass.

## Checks

```sh
python -m tests.torch_backend.opinfo                       # every sample, in float32 and bfloat16
python -m tests.torch_backend.opinfo --dynamic softmax     # one op, with symbolic sizes
```

This runs PyTorch's own `OpInfo` samples forward and backward, and compares them with eager. The test
suite runs a seeded slice, and fails if any lowering has not run in a kernel.

## Adding an op

A lowering is a formula in `frontends/torch/ops`, such as this one:

```text
pointwise("tanh_backward")(lambda grad, y: grad * (1 - y * y))
```
"""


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
    return PAGE.format(rows="\n".join(rows))


if __name__ == "__main__":
    OUTPUT.write_text(page(), encoding="utf-8")
