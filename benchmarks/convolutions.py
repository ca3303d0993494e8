"""Time convolutional networks, single layers, and NumPy's and SciPy's filters.

From the repository's root:

    pip install '.[bench]'
    python -m benchmarks.convolutions networks --batches 1 8
    python -m benchmarks.convolutions networks --train --peers eager
    python -m benchmarks.convolutions layers --seeds 0 50
    python -m benchmarks.convolutions filters

The systems take turns in one process, and each keeps its best time. Every result is first checked
against the uncompiled code. Inductor freezes the weights, unless it trains. A layer is drawn from
its seed, and runs alone, so it has to give its result eager's layout.
"""

import argparse
import copy
import io
import itertools
import math
import random
import time
import timeit
import warnings

import numpy as np
import scipy.ndimage
import scipy.signal
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import fusewright as fw
from benchmarks.isolation import temporary_caches
from fusewright.frontends.torch.graphs import CompiledGraph

TOLERANCE = 2e-3
"""Of the largest element."""


def race(steps, rounds=3, seconds=0.1, rest=0.0):
    """The best time of each step. Threads that spin after one have a `rest` in which to stop."""
    (name, first), *others = steps.items()
    want = np.asarray(first())
    for other, step in others:
        if not np.abs(np.asarray(step()) - want).max() <= TOLERANCE * np.abs(want).max():
            raise AssertionError(f"{other} differs from {name}")
    best = {name: timeit.timeit(step, number=1) for name, step in steps.items()}
    for _, (name, step) in itertools.product(range(rounds), steps.items()):
        time.sleep(rest)
        count = min(math.ceil(seconds / best[name]), 50)
        best[name] = min(best[name], *timeit.repeat(step, repeat=count, number=1))
    return best


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_head(*titles):
    print_row(*titles)
    print_row(*["---"] * len(titles))


# Networks.


def unit(inputs, outputs, size, stride=1, groups=1, activation=nn.ReLU6):
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), activation())


class InvertedResidual(nn.Sequential):
    def __init__(self, inputs, outputs, stride, growth):
        wide = inputs * growth
        super().__init__(
            *[unit(inputs, wide, 1)] * (growth > 1),
            unit(wide, wide, 3, stride, wide),
            unit(wide, outputs, 1, activation=nn.Identity),
        )
        self.adds = (inputs, stride) == (outputs, 1)

    def forward(self, x):
        return super().forward(x) + x if self.adds else super().forward(x)


def mobilenet():
    """With the sizes of MobileNetV2."""
    layers, channels = [unit(3, 32, 3, 2), InvertedResidual(32, 16, 1, 1)], 16
    stages = (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for outputs, count, stride in stages:
        for at in range(count):
            layers.append(InvertedResidual(channels, outputs, 1 if at else stride, 6))
            channels = outputs
    head = unit(channels, 1280, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000)
    return nn.Sequential(*layers, *head)


def twice(inputs, outputs):
    return nn.Sequential(*(unit(n, outputs, 3, activation=nn.ReLU) for n in (inputs, outputs)))


class Level(nn.Module):
    """One of a U-Net's, with all those below it."""

    def __init__(self, inputs, channels, depth):
        super().__init__()
        self.down, self.up = twice(inputs, channels), twice(2 * channels, channels)
        wide = 2 * channels
        below = Level(channels, wide, depth - 1) if depth > 1 else twice(channels, wide)
        self.below = nn.Sequential(nn.MaxPool2d(2), below, nn.ConvTranspose2d(wide, channels, 2, 2))

    def forward(self, x):
        x = self.down(x)
        return self.up(torch.cat([x, self.below(x)], 1))


class ResNet(nn.Module):
    def __init__(self):
        import transformers

        super().__init__()
        transformers.logging.disable_progress_bar()
        kind = transformers.AutoModelForImageClassification
        self.model = kind.from_pretrained("microsoft/resnet-50")

    def forward(self, x):
        return self.model(x).logits


NETWORKS = {
    "resnet-50": (ResNet, 224),
    "mobilenet": (mobilenet, 224),
    "unet": (lambda: nn.Sequential(Level(3, 32, 3), nn.Conv2d(32, 2, 1)), 128),
}
"""With the side of their images."""


def in_onnx_runtime(model, images):
    import onnxruntime

    options, file = onnxruntime.SessionOptions(), io.BytesIO()
    options.intra_op_num_threads = torch.get_num_threads()
    torch.onnx.export(model, (images,), file, input_names=["images"], dynamo=False)
    session = onnxruntime.InferenceSession(file.getvalue(), options)
    return lambda: session.run(None, {"images": images.numpy()})[0]


def step_of(system, model, images, is_training):
    model = copy.deepcopy(model).train(is_training)
    if system == "onnxruntime":
        return in_onnx_runtime(model, images)
    options = {"freezing": not is_training}
    compiled = model
    if system != "eager":
        compiled = torch.compile(model, backend=system, dynamic=False, options=options)

    @torch.set_grad_enabled(is_training)
    def step():
        output = compiled(images)
        if is_training:
            model.zero_grad()
            output.sin().mean().backward()
        return output.detach()

    return step


def time_networks(options):
    torch._dynamo.config.recompile_limit = 64
    systems = list(dict.fromkeys(["eager", *options.peers, "fusewright"]))
    print_head("Network, ms", "Batch", *systems)
    for name, batch in itertools.product(options.only, options.batches):
        torch.manual_seed(0)
        make, side = NETWORKS[name]
        model, images = make(), torch.randn(batch, 3, side, side)
        steps = {x: step_of(x, model, images, options.train) for x in systems}
        times = race(steps, seconds=0.3, rest=0.05)
        print_row(name, batch, *(f"{1e3 * x:.1f}" for x in times.values()))


# Layers.

KINDS = "of the layers: d for dense, w depthwise, g grouped, t transposed, m max and a average pool"


def draw_layer(rng, kinds):
    """A module, and the shape of its input."""
    rank, kind = rng.choice([1, 2, 2, 2, 2, 3]), rng.choice(kinds)
    size, stride = rng.choice([1, 2, 3, 3, 3, 5, 7]), rng.choice([1, 1, 2])
    inputs, outputs = (rng.choice([1, 3, 8, 16, 24, 32, 64, 100, 128, 256, 512]) for _ in "io")
    side = round(2 ** rng.uniform(2, 14 / rank))
    options = size, stride, (size - 1) // 2
    if kind in "ma":
        size = max(size, 2)
        pool = getattr(nn, f"{'Max' if kind == 'm' else 'Avg'}Pool{rank}d")
        layer = pool(size, rng.choice([stride, size]), rng.choice([0, size // 2]))
    elif kind == "t":
        layer = getattr(nn, f"ConvTranspose{rank}d")(inputs, outputs, *options)
    else:
        groups = {"d": 1, "w": inputs, "g": math.gcd(inputs, outputs, rng.choice([2, 8, 32]))}[kind]
        outputs = inputs if kind == "w" else outputs
        layer = getattr(nn, f"Conv{rank}d")(inputs, outputs, *options, groups=groups)
    return layer, (rng.choice([1, 1, 2, 8, 32]), inputs, *[max(side, size)] * rank)


def is_moderate(layer, shape):
    weights = sum(x.numel() for x in layer.parameters())
    widest = math.prod(shape) // shape[1] * max(shape[1], getattr(layer, "out_channels", 0))
    return widest < 2**22 and 2**17 < math.prod(shape) * (weights // shape[1] + 8) < 2**30


def time_layer(layer, x, is_training):
    """Those of eager and of the compiled graph, and whether that left some op to ATen."""
    names, arguments = [name for name, _ in layer.named_parameters()], [x, *layer.parameters()]
    grad = torch.randn_like(layer(x))

    def function(x, *parameters):
        y = torch.func.functional_call(layer, dict(zip(names, parameters, strict=True)), x)
        return torch.autograd.grad(y, [x, *parameters], grad) if is_training else (y,)

    arguments = [each.detach().requires_grad_(is_training) for each in arguments]
    module = make_fx(function, tracing_mode="fake", _allow_non_fake_inputs=True)(*arguments)
    module.graph.eliminate_dead_code()
    module.recompile()
    graph, before = CompiledGraph(module), fw.stats().host_op_runs
    arguments = [each.detach() for each in arguments]
    steps = {"eager": lambda: module(*arguments)[0], "ours": lambda: graph(arguments.copy())[0]}
    return *race(steps, 2, 0.005).values(), fw.stats().host_op_runs > before


def time_layers(options):
    print_head("Seed", "Layer, µs", "Input", "Eager", "fusewright", "Eager / ours")
    for seed in range(*options.seeds):
        rng = random.Random(seed)
        while not is_moderate(*(drawn := draw_layer(rng, options.kinds))):
            pass
        layer, x, layout = drawn[0], torch.randn(drawn[1]), ""
        if x.ndim == 4 and rng.random() < 0.5:
            layer, x = (each.to(memory_format=torch.channels_last) for each in (layer, x))
            layout = ", channels last"
        eager, ours, is_declined = time_layer(layer, x, options.train)
        ratio = "in ATen" if is_declined else f"{eager / ours:.2f}x"
        times = (f"{1e6 * each:.0f}" for each in (eager, ours))
        print_row(seed, layer, "x".join(map(str, x.shape)) + layout, *times, ratio)


# Filters.

FILTERS = {
    "np.convolve(x, w, 'same')": [(10**6, 5), (10**6, 101), (10**4, 1001), (1000, 9)],
    "np.correlate(x, w)": [(10**6, 3), (10**5, 33)],
    "scipy.signal.convolve2d(x, w, 'same', 'symm')": [((1000, 1000), (5, 5))],
    "scipy.ndimage.convolve(x, w)": [((1000, 1000), (3, 3)), ((100, 100, 100), (3, 3, 3))],
    "scipy.ndimage.gaussian_filter(x, 2.0)": [((1000, 1000), ()), ((64, 64), ())],
    "scipy.ndimage.gaussian_filter(x, (2.0, 2.0, 0))": [((512, 512, 3), ())],
    "scipy.ndimage.uniform_filter(x, 9)": [((1000, 1000), ())],
    "np.hypot(scipy.ndimage.sobel(x, 0), scipy.ndimage.sobel(x, 1))": [((1000, 1000), ())],
    "scipy.ndimage.laplace(x)": [((1000, 1000), ())],
}


def time_filter(source, shapes, dtype):
    rng = np.random.default_rng(0)
    x, w = (rng.standard_normal(shape).astype(dtype) for shape in shapes)
    function = eval(f"lambda x, w: {source}", {"np": np, "scipy": scipy})
    compiled = fw.jit(function)
    return race({"plain": lambda: function(x, w), "ours": lambda: compiled(x, w)}, 2, 0.01).values()


def time_filters(options):
    print_head("Filter, µs", "`x` and `w`", "Uncompiled", "fusewright", "Ratio")
    for source, cases in FILTERS.items():
        for shapes in cases:
            plain, ours = time_filter(source, shapes, options.dtype)
            sizes = " and ".join(" x ".join(map(str, np.ravel(x))) for x in shapes if x)
            times = (f"{1e6 * each:,.0f}" for each in (plain, ours))
            print_row(f"`{source}`", sizes, *times, f"{plain / ours:.1f}x")


def main():
    parts = {"networks": time_networks, "layers": time_layers, "filters": time_filters}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("--only", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--peers", nargs="+", default=["inductor", "onnxruntime"])
    parser.add_argument("--train", action="store_true", help="with the backward pass")
    parser.add_argument("--seeds", nargs=2, type=int, default=[0, 50], help="of the layers")
    parser.add_argument("--kinds", default="ddddddwwggttma", help=KINDS)
    parser.add_argument("--dtype", default="float64", help="of the filters")
    options = parser.parse_args()
    if options.train and options.part == "networks" and "onnxruntime" in options.peers:
        parser.error("onnxruntime does not train")
    warnings.simplefilter("ignore")
    with temporary_caches():
        parts[options.part](options)


if __name__ == "__main__":
    main()
