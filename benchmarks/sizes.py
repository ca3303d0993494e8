"""Time calls with a size, an index or a number never seen before, and print Markdown tables.

    python -m benchmarks.sizes [--parts numpy memory tiny torch] [--values 500] [--shapes 100000]

Each new value is called twice, so that both calls do the same work, and each of them comes after
compiled calls with one other value. Times are medians over the values, and the extra time of a new
value is the median of the differences. Other values from the same range are called first, to
compile its size classes. Results are checked against NumPy's or eager's. Our disk cache starts
empty.
"""

import argparse
import functools
import itertools
import os
import random
import statistics
import time
import timeit
from pathlib import Path

import numpy as np

import fusewright as fw
from benchmarks.isolation import temporary_caches
from benchmarks.models import MODELS

WARM_UP = 40
"""Values that are called before any is timed."""
LEAST = 100
"""The smallest length or index."""
WIDTH, HEADS = 64, 4
COUNTS = ["Traces", "Compilations", "Ran uncompiled"]


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def normalize(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)


# Each workload takes the end of the range of values. It returns a function, and another that makes
# the arguments for a value.


def softmax_by_length(end):
    x = normal(8 * end)
    return softmax, lambda n: (x[: 8 * n].reshape(8, n),)


def window(end):
    def energy(x, at, width):
        part = x[at : at + width]
        return (part * part).sum()

    x = normal(end + 256)
    return energy, lambda at: (x, at, 256)


def row_by_index(end):
    def scaled_row(table, at, scale):
        return np.maximum(table[at] * scale + 1, 0)

    table, scale = normal(end, 256), normal(256)
    return scaled_row, lambda at: (table, at, scale)


def attention_step(end):
    def attend(query, keys, values, position):
        return softmax(keys[:position] @ query / WIDTH**0.5) @ values[:position]

    query, (keys, values) = normal(WIDTH), normal(2, end, WIDTH)
    return attend, lambda position: (query, keys, values, position)


def changing_attribute(end):
    class Oscillator:
        t = 0.0

        def step(self, x, v):
            return v + 0.01 * (np.sin(x + self.t) - x)

    oscillator, (x, v) = Oscillator(), normal(2, 1000)

    def arguments(step):
        oscillator.t = step / end
        return oscillator, x, v

    return Oscillator.step, arguments


def stencil(end):
    def smooth(u):
        return 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])

    u = normal(16 * end)
    return smooth, lambda n: (u[: 16 * n].reshape(16, n),)


def decoder_step(end):
    def decode(x, weights, keys, values, position):
        query, key, value = normalize(x) @ weights[:3]
        keys[:, position] = key.reshape(HEADS, -1)
        values[:, position] = value.reshape(HEADS, -1)
        scores = query.reshape(HEADS, 1, -1) @ keys[:, : position + 1].mT / 4
        x = x + (softmax(scores) @ values[:, : position + 1]).reshape(-1) @ weights[3]
        return x + np.maximum(normalize(x) @ weights[4], 0) @ weights[5]

    x, weights = normal(WIDTH), normal(6, WIDTH, WIDTH) / 8
    keys, values = normal(2, HEADS, end, WIDTH // HEADS)
    return decode, lambda position: (x, weights, keys, values, position)


WORKLOADS = {
    "Softmax, by length": softmax_by_length,
    "`x[at : at + width]`": window,
    "`table[at]`": row_by_index,
    "Attention to `keys[:position]`": attention_step,
    "A step that reads `self.t`": changing_attribute,
    "A stencil, by width": stencil,
    "A decoder's step": decoder_step,
}


def minilm(end):
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModel.from_pretrained(MODELS[0], dtype=torch.float32).eval()
    model.config.use_cache = False
    tokens = torch.randint(1000, (1, end))
    return lambda ids: model(ids).last_hidden_state, lambda n: (tokens[:, :n].clone(),)


def torch_decoder_step(end):
    """Four layers. Each appends to its cache of keys and values, as `transformers` does."""
    import torch
    from torch.nn import functional

    width, layers = 256, 4
    weights = [[torch.randn(width, width) / 16 for _ in range(6)] for _ in range(layers)]

    def decode(x, caches):
        grown = []
        for (*projections, output, up, down), cache in zip(weights, caches, strict=True):
            y = functional.layer_norm(x, [width])
            query, *new = ((y @ w).view(1, 1, HEADS, -1).transpose(1, 2) for w in projections)
            grown.append([torch.cat(pair, 2) for pair in zip(cache, new, strict=True)])
            attended = functional.scaled_dot_product_attention(query, *grown[-1])
            x = x + attended.transpose(1, 2).reshape(1, 1, width) @ output
            x = x + functional.gelu(functional.layer_norm(x, [width]) @ up) @ down
        return x, grown

    x, past = torch.randn(1, 1, width), torch.randn(layers, 2, 1, HEADS, end, width // HEADS)

    @functools.lru_cache(2)
    def arguments(n):
        return x, [[each[:, :, :n].clone() for each in layer] for layer in past]

    return decode, arguments


def timed(function, arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def first_array(result):
    return np.asarray(result[0] if isinstance(result, tuple) else result)


def race(workload, compile_, least, count):
    """Seconds, for each new value: uncompiled, new and repeated. Then the cells of the counts."""
    values = list(range(least, least + WARM_UP + count))
    function, make_arguments = workload(values[-1] + 1)
    compiled = compile_(function)
    random.Random(0).shuffle(values)
    for value in values[:WARM_UP]:
        compiled(*make_arguments(value))

    def after_another(last, value):
        """Both timed calls find the caches and the allocator as another size has left them."""
        for _ in range(3):
            compiled(*make_arguments(last))
        return timed(compiled, make_arguments(value))

    fresh, before = values[WARM_UP:], fw.stats()
    pairs, uncompiled = [], 0
    for last, value in itertools.pairwise(values[WARM_UP - 1 :]):
        runs = fw.stats().kernel_runs
        pairs.append([after_another(last, value) for _ in ("new", "repeated")])
        uncompiled += fw.stats().kernel_runs == runs
    after, rows = fw.stats(), []
    # Not in between: it takes many calls to undo what an uncompiled one does to the caches.
    for value, pair in zip(fresh, pairs, strict=True):
        expected = first_array(function(*(arguments := make_arguments(value))))
        rows.append((timed(function, arguments), *pair))
        got = first_array(compiled(*arguments))
        np.testing.assert_allclose(got, expected, rtol=0, atol=1e-3 * np.abs(expected).max())
    counts = after.traces - before.traces, after.compilations - before.compilations, uncompiled
    return rows, list(map(str, counts))


def print_heading(title, columns):
    print(f"\n{title}\n\n| | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")


def print_row(name, cells):
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def medians(rows, unit, digits):
    return [f"{statistics.median(column) / unit:.{digits}f}" for column in zip(*rows, strict=True)]


def time_numpy(options):
    columns = ["NumPy", "New", "Repeated", "New - repeated", *COUNTS]
    print_heading(f"A call in us, over {options.values} new values", columns)
    for name, workload in WORKLOADS.items():
        rows, counts = race(workload, fw.jit, LEAST, options.values)
        rows = [(plain, new, repeated, new - repeated) for plain, new, repeated in rows]
        print_row(name, [*medians(rows, 1e-6, 1), *counts])


def time_torch(options):
    import torch

    torch.manual_seed(0)
    compile_ = functools.partial(torch.compile, backend="fusewright", dynamic=True)
    columns = ["Eager", "New", "Repeated", "New / repeated", *COUNTS]
    print_heading("A call in ms, under `torch.compile(dynamic=True)`", columns)
    for name, workload, least, count in [
        ("MiniLM", minilm, 16, min(options.values, 100)),
        ("A decoder's step", torch_decoder_step, LEAST, options.values),
    ]:
        with torch.no_grad():
            rows, counts = race(workload, compile_, least, count)
        ratio = statistics.median(new / repeated for _, new, repeated in rows)
        print_row(
            f"{name}, {count} new lengths", [*medians(rows, 1e-3, 2), f"{ratio:.3f}", *counts]
        )


def resident_megabytes():
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def measure_memory(options):
    """The shapes come in a random order, so the first ones meet the size classes of the rest."""
    side = int((1.05 * options.shapes) ** 0.5) + 2
    shapes = list(itertools.product(range(2, side + 2), repeat=2))
    random.Random(0).shuffle(shapes)
    compiled, x = fw.jit(lambda x: softmax(x)), normal((side + 2) ** 2)

    def call_with(some):
        for rows, columns in some:
            compiled(x[: rows * columns].reshape(rows, columns))

    call_with(shapes[options.shapes :])
    columns = ["Resident, MB", "Traces", "Compilations", "Kernel runs"]
    print_heading(f"Memory, after {len(shapes) - options.shapes:,} shapes to warm up", columns)
    before, done = fw.stats(), 0
    for quarter in range(5):
        call_with(itertools.islice(shapes, done, done := options.shapes * quarter // 4))
        now = fw.stats()
        names = "traces", "compilations", "kernel_runs"
        counts = [f"{getattr(now, name) - getattr(before, name):,}" for name in names]
        print_row(f"{done:,} more shapes", [f"{resident_megabytes():.1f}", *counts])


def time_tiny(_):
    x, table = normal(8), normal(8, 8)
    print_heading("A warm call on 8 elements, in us", ["NumPy", "Ours"])
    for name, function, arguments in [
        ("`x * y + 1`", lambda x, y: x * y + 1, (x, x.copy())),
        ("`table[at] * x`", lambda table, at, x: table[at] * x, (table, 3, x)),
        ("Softmax", lambda x: softmax(x), (x,)),
    ]:
        calls = [functools.partial(each, *arguments) for each in (function, fw.jit(function))]
        rounds = [[timeit.timeit(call, number=2000) / 2000 for call in calls] for _ in range(30)]
        print_row(name, [f"{min(column) * 1e6:.2f}" for column in zip(*rounds, strict=True)])


PARTS = {"numpy": time_numpy, "memory": measure_memory, "tiny": time_tiny, "torch": time_torch}


def positive(text):
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return number


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--values", type=positive, default=500, help="new ones for each function")
    parser.add_argument("--shapes", type=positive, default=100_000, help="for the memory")
    options = parser.parse_args()
    with temporary_caches():
        for part in options.parts:
            PARTS[part](options)


if __name__ == "__main__":
    main()
