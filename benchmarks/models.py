"""Time pretrained models under eager PyTorch and `torch.compile` back ends.

From the repository's root:

    pip install '.[bench]'
    python -m benchmarks.models --shapes 1x12 8x64
    python -m benchmarks.models --train --models distilbert/distilgpt2 --backends fusewright
    python -m benchmarks.models --models sentence-transformers/all-MiniLM-L6-v2 \\
        --backends onnxruntime fusewright

A step is one forward pass over a batch, and with `--train` a backward pass too. A shape is the
number of texts by their tokens, and a model of images takes that many images. Each back end has a
process of its own, with empty caches. They take turns for several rounds, and each keeps its best.
Outputs and gradients are checked against eager's.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import os
import statistics
import tempfile
import time
import timeit
import types
from concurrent.futures import ProcessPoolExecutor

import numpy as np

MODELS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "distilbert/distilgpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "facebook/dinov2-small",
]
ONNX_EXPORTS = {MODELS[0]: "Xenova/all-MiniLM-L6-v2"}
ROUNDS = 4
TOLERANCE = 2e-3
"""Of the largest element."""
INT8_TOLERANCE = 0.25
"""A last bit can change a byte, and ONNX Runtime's model has scales of its own."""

_step = None


def load(name, backend, shape, is_training, is_int8, cache):
    """Make the model this process's. Returns the seconds of its first step, and what to compare."""
    global _step
    os.environ["FUSEWRIGHT_CACHE_DIR"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
    import torch
    import transformers

    from benchmarks.quantized import quantize

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32).eval()
    model.config.use_cache = False
    if is_int8:
        quantize(model)
    takes_images = model.main_input_name == "pixel_values"
    batch = torch.randn(shape[0], 3, 224, 224) if takes_images else torch.randint(1000, shape)
    if backend == "onnxruntime":
        compiled = in_onnx_runtime(name, torch.get_num_threads(), is_int8)
    else:
        compiled = model if backend == "eager" else torch.compile(model, backend=backend)

    @torch.set_grad_enabled(is_training)
    def step():
        output = compiled(batch).last_hidden_state
        if is_training:
            model.zero_grad()
            output.sin().mean().backward()
        return output.detach()

    start = time.perf_counter()
    results = [step()]
    seconds, _step = time.perf_counter() - start, step
    if is_training:  # An unused parameter has no gradient in eager, and zeros when compiled.
        gradients = [torch.zeros_like(x) if x.grad is None else x.grad for x in model.parameters()]
        results.append(torch.cat([gradient.flatten()[:1000] for gradient in gradients]))
    return seconds, [result.numpy() for result in results]


def in_onnx_runtime(name, threads, is_int8):
    import onnxruntime
    import torch
    from huggingface_hub import hf_hub_download

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    path = hf_hub_download(ONNX_EXPORTS[name], f"onnx/model{'_quantized' * is_int8}.onnx")
    session = onnxruntime.InferenceSession(path, options)

    def run(batch):
        ids = batch.numpy()
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        (output,) = session.run(["last_hidden_state"], inputs)
        return types.SimpleNamespace(last_hidden_state=torch.from_numpy(output))

    return run


def take_turn():
    time.sleep(0.05)  # The last process's threads stop spinning meanwhile.
    return statistics.median(timeit.repeat(_step, repeat=5, number=1))


def check(name, backend, results, expected, tolerance):
    for got, want in zip(results, expected, strict=True):
        if not np.abs(got - want).max() <= tolerance * np.abs(want).max():
            raise AssertionError(f"{backend} differs from eager on {name}")


def race(name, backends, shape, is_training, is_int8, kept_cache):
    """For each back end, the seconds of the first step and of a warm one."""
    tolerance = INT8_TOLERANCE if is_int8 else TOLERANCE
    with contextlib.ExitStack() as stack:
        cache = kept_cache or stack.enter_context(tempfile.TemporaryDirectory())
        spawn = multiprocessing.get_context("spawn")
        workers = {x: stack.enter_context(ProcessPoolExecutor(1, spawn)) for x in backends}
        loaded = {
            backend: worker.submit(load, name, backend, shape, is_training, is_int8, cache).result()
            for backend, worker in workers.items()
        }
        for backend, (_, results) in loaded.items():
            check(name, backend, results, loaded["eager"][1], tolerance)
        rounds = [
            {backend: worker.submit(take_turn).result() for backend, worker in workers.items()}
            for _ in range(ROUNDS)
        ]
    return {x: (loaded[x][0], min(turns[x] for turns in rounds)) for x in backends}


def shape_of(text):
    texts, tokens = map(int, text.split("x"))
    return texts, tokens


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--backends", nargs="+", default=["aot_eager", "inductor", "fusewright"])
    parser.add_argument("--shapes", nargs="+", type=shape_of, default=[(1, 128)], metavar="BxT")
    parser.add_argument("--train", action="store_true", help="add the backward pass")
    parser.add_argument("--int8", action="store_true", help="quantize weights and activations")
    parser.add_argument("--cache", metavar="FOLDER", help="keep compiled code there between runs")
    options = parser.parse_args()
    backends = list(dict.fromkeys(["eager", *options.backends]))
    if "onnxruntime" in backends and (options.train or set(options.models) - set(ONNX_EXPORTS)):
        parser.error(f"onnxruntime runs only {', '.join(ONNX_EXPORTS)}, and does not train")
    print("A warm step in ms, and the first in s\n")
    print(f"| Model | Batch | {' | '.join(backends)} |\n{'|---' * (len(backends) + 2)}|")
    steps = []
    for name, shape in itertools.product(options.models, options.shapes):
        times = race(name, backends, shape, options.train, options.int8, options.cache).values()
        cells = [f"{1e3 * warm:.1f} ({first:.1f})" for first, warm in times]
        print(f"| {name} | {shape[0]} x {shape[1]} | {' | '.join(cells)} |", flush=True)
        steps.append([warm for _, warm in times])
    means = [statistics.geometric_mean(column) for column in zip(*steps, strict=True)]
    print(f"| Speed-up over eager | | {' | '.join(f'{means[0] / x:.2f}x' for x in means)} |")


if __name__ == "__main__":
    main()
