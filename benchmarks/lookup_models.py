"""Time graph networks and a recommender under eager PyTorch, Inductor and fusewright.

    python -m benchmarks.lookup_models [NAME ...] [--backends eager fusewright] [--inference]

A step is a forward and a backward pass. Each back end has a process of its own. They take turns for
three rounds, and each keeps its best step. Results and gradients are checked against eager's.
"""

import argparse
import contextlib
import functools
import timeit

import torch
from torch import nn
from torch.nn import functional

import fusewright as fw
from benchmarks import contest
from benchmarks.isolation import Worker, temporary_caches

NODES, EDGES, WIDTH, HEADS = 10_000, 150_000, 64, 4
BATCH, TABLES, ROWS, BAG = 1024, 6, 20_000, 12
BACKENDS = "eager", "inductor", "fusewright"
ROUNDS, STEPS = 3, 4


class GraphConvolutions(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(3))

    def forward(self, x, sources, targets):
        degrees = x.new_ones(len(x)).scatter_add(0, targets, x.new_ones(len(targets)))
        weights = (degrees[sources] * degrees[targets]).rsqrt()
        for layer in self.layers:
            messages = layer(x)[sources] * weights[:, None]
            x = torch.zeros_like(x).index_add(0, targets, messages).relu()
        return x


class GraphAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH + 2 * HEADS) for _ in range(2))

    def forward(self, x, sources, targets):
        owners = targets[:, None].expand(-1, HEADS)
        for layer in self.layers:
            values, sent, received = layer(x).split([WIDTH, HEADS, HEADS], 1)
            scores = functional.leaky_relu(sent[sources] + received[targets], 0.2)
            zeros = torch.zeros_like(sent)
            peaks = zeros.scatter_reduce(0, owners, scores.detach(), "amax", include_self=False)
            weights = (scores - peaks[targets]).exp()
            weights = weights / zeros.scatter_add(0, owners, weights)[targets]
            messages = values.unflatten(1, (HEADS, -1))[sources] * weights[..., None]
            x = functional.elu(torch.zeros_like(x).index_add(0, targets, messages.flatten(1)))
        return x


class Recommender(nn.Module):
    """Bags of embeddings and some dense features, whose dot products go through a small network."""

    def __init__(self):
        super().__init__()
        self.bags = nn.ModuleList(nn.EmbeddingBag(ROWS, WIDTH, mode="sum") for _ in range(TABLES))
        self.dense = nn.Sequential(nn.Linear(13, WIDTH), nn.ReLU())
        features = (TABLES + 1) ** 2 + WIDTH
        self.top = nn.Sequential(nn.Linear(features, 128), nn.ReLU(), nn.Linear(128, 1))

    def forward(self, dense, items, offsets):
        own = self.dense(dense)
        bags = [bag(each, offsets) for bag, each in zip(self.bags, items, strict=True)]
        vectors = torch.stack([own, *bags], 1)
        return self.top(torch.cat([own, (vectors @ vectors.mT).flatten(1) / WIDTH], 1)).sigmoid()


def graph():
    return torch.randn(NODES, WIDTH), *torch.randint(NODES, (2, EDGES))


def clicks():
    lengths = torch.randint(1, 2 * BAG, (BATCH,))
    items = torch.randint(ROWS, (TABLES, int(lengths.sum())))
    return torch.randn(BATCH, 13), items, lengths.cumsum(0) - lengths


MODELS = {
    "graph_convolutions": (GraphConvolutions, graph),
    "graph_attention": (GraphAttention, graph),
    "recommender": (Recommender, clicks),
}


@functools.lru_cache(1)
def checked_step(backend, name, trains):
    torch.manual_seed(0)
    model, arguments = (make() for make in MODELS[name])

    def step(function):
        model.zero_grad()
        with torch.set_grad_enabled(trains):
            output = function(*arguments)
        if trains:
            output.sum().backward()
        return [output, *(x.grad for x in model.parameters() if trains)]

    compiled = model if backend == "eager" else torch.compile(model, backend=backend)
    for got, expected in zip(step(compiled), step(model), strict=True):
        assert (got - expected).abs().max() <= 2e-3 * expected.abs().max()
    return functools.partial(step, compiled)


def seconds(*choice):
    return min(timeit.repeat(checked_step(*choice), number=1, repeat=STEPS))


def main():
    parser = argparse.ArgumentParser(
        "python -m benchmarks.lookup_models",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=BACKENDS)
    parser.add_argument("--inference", action="store_true")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in MODELS]:
        parser.error(f"no model is named {unknown[0]}. There are: {', '.join(MODELS)}")

    contest.print_header(*(f"{backend}, ms" for backend in options.backends))
    with temporary_caches(), contextlib.ExitStack() as stack:
        workers = {
            backend: stack.enter_context(contextlib.closing(Worker(fw.stats, 300)))
            for backend in options.backends
        }
        for name in options.names or MODELS:
            rounds = [
                [each(seconds, key, name, not options.inference) for key, each in workers.items()]
                for _ in range(ROUNDS)
            ]
            times = map(min, zip(*rounds, strict=True))
            contest.print_row(f"`{name}`", *(f"{time * 1e3:.1f}" for time in times))


if __name__ == "__main__":
    main()
