"""Time two servers: MiniLM on requests of mixed shapes, and `generate` on SmolLM2-135M.

From the repository's root:

    pip install '.[bench]'
    python -m benchmarks.serving
    python -m benchmarks.serving stream --copy-weights
    python -m benchmarks.serving generate --static-cache

Each contestant has a fresh process, with empty caches. They take turns for several rounds, and each
keeps its best. Answers are checked against eager's. The peak of memory includes loading and
compiling. `generate` is also set against the quickest way found to read its weights once.
"""

import argparse
import contextlib
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks.models import MODELS, ONNX_EXPORTS, TOLERANCE

ENCODER, WRITER = MODELS[0], MODELS[2]
ROUNDS = 3
REQUESTS = 48
BATCHES = 1, 1, 1, 1, 2, 4, 8, 16, 32
SHORTEST, LONGEST = 8, 256
PROMPT_TOKENS, NEW_TOKENS = 16, 48

_server = None


def request(texts, tokens, generator):
    """Every text but the first is padded."""
    lengths = np.r_[tokens, generator.integers(tokens // 2, tokens + 1, texts - 1)]
    mask = (np.arange(tokens) < lengths[:, None]).astype(np.int64)
    return {"input_ids": generator.integers(1000, 30000, mask.shape) * mask, "attention_mask": mask}


def stream():
    generator = np.random.default_rng(0)
    lengths = np.geomspace(SHORTEST, LONGEST, REQUESTS).round().astype(int)
    shapes = [(int(generator.choice(BATCHES)), int(n)) for n in generator.permutation(lengths)]
    return [request(*shape, generator) for shape in [*shapes[1:], (max(BATCHES), LONGEST)]]


def pretrained(kind, name):
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    return getattr(transformers, kind).from_pretrained(name, dtype=torch.float32).eval()


def seconds_of(function, *arguments):
    return timeit.timeit(lambda: function(*arguments), number=1)


class Encoder:
    def __init__(self, backend, options):
        self._requests, self._short = stream(), request(1, 12, np.random.default_rng(1))
        self._run = (
            self._in_onnx() if backend == "onnxruntime" else self._in_torch(backend, options)
        )

    @staticmethod
    def _in_torch(backend, options):
        import torch

        model = pretrained("AutoModel", ENCODER)
        for weight in model.parameters() if options.copy_weights else ():
            weight.data = weight.data.clone()
        if backend != "eager":
            model = torch.compile(model, backend=backend, dynamic=True)

        def run(inputs):
            tensors = {name: torch.from_numpy(x) for name, x in inputs.items()}
            return model(**tensors).last_hidden_state.numpy()

        return run

    @staticmethod
    def _in_onnx():
        import onnxruntime
        from huggingface_hub import hf_hub_download

        import fusewright as fw

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = fw.get_num_threads()
        path = hf_hub_download(ONNX_EXPORTS[ENCODER], "onnx/model.onnx")
        session = onnxruntime.InferenceSession(path, options)
        return lambda x: session.run(None, {**x, "token_type_ids": x["input_ids"] * 0})[0]

    def answers(self):
        """The mean of each text's vectors."""
        pairs = ((self._run(x), x["attention_mask"]) for x in (*self._requests, self._short))
        means = ((np.einsum("btf,bt->bf", y, mask, dtype="f8"), mask.sum(1)) for y, mask in pairs)
        return np.concatenate([total / count[:, None] for total, count in means])

    def turn(self):
        """The seconds of each request, and last of one text of 12 tokens."""
        times = [seconds_of(self._run, x) for x in self._requests]
        return [*times, statistics.median(seconds_of(self._run, self._short) for _ in range(100))]


class Writer:
    def __init__(self, backend, options):
        import torch

        self._model = model = pretrained("AutoModelForCausalLM", WRITER)
        self._prompt = torch.arange(1000, 1000 + 37 * PROMPT_TOKENS, 37)[None]
        self._options = {"cache_implementation": "static"} if options.static_cache else {}
        if backend != "eager":
            model.forward = torch.compile(model.forward, backend=backend)

    def answers(self):
        return self._generate(None)[0].numpy()

    def turn(self):
        """The seconds for each token after the first, with all of `generate`'s own work."""
        clock = Clock()
        self._generate(clock)
        return [(clock.times[-1] - clock.times[1]) / (NEW_TOKENS - 1)]

    def _generate(self, streamer):
        return self._model.generate(
            self._prompt,
            attention_mask=self._prompt * 0 + 1,
            eos_token_id=None,
            max_new_tokens=NEW_TOKENS,
            do_sample=False,
            pad_token_id=0,
            streamer=streamer,
            **self._options,
        )


class Clock:
    """A streamer. It is given the prompt, and then each token."""

    def __init__(self):
        self.times = []

    def put(self, tokens):
        self.times.append(time.perf_counter())

    def end(self):
        pass


class Reader:
    """Reads a copy of the weights in one array, with every thread."""

    def __init__(self, backend, options):
        import torch

        import fusewright as fw

        weights = pretrained("AutoModelForCausalLM", WRITER).parameters()
        flat = np.concatenate([x.numpy().ravel() for x in weights])
        rows, ones = flat.reshape(-1, 576), np.ones(576, np.float32)
        total, product = fw.jit(lambda x: x.sum()), fw.jit(lambda x, y: x @ y)
        self._ways = [
            torch.from_numpy(flat).sum,
            lambda: total(flat),
            lambda: product(rows, ones),
            lambda: rows @ ones,
        ]

    def answers(self):
        return None

    def turn(self):
        times = []
        for way in self._ways:
            times.append(statistics.median(timeit.repeat(way, repeat=9, number=1)))
            time.sleep(0.2)  # Its threads stop spinning meanwhile.
        return [min(times)]


def load(kind, backend, options, cache):
    global _server
    os.environ["FUSEWRIGHT_CACHE_DIR"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
    _server = kind(backend, options)
    return _server.answers()


def take_turn():
    time.sleep(0.2)  # The last process's threads stop spinning meanwhile.
    return _server.turn()


def peak_megabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def race(kinds, options, tolerance):
    """For each contestant, the best of each time that a turn gives, and its peak of memory."""
    with contextlib.ExitStack() as stack:
        cache = stack.enter_context(tempfile.TemporaryDirectory())
        spawn = multiprocessing.get_context("spawn")
        workers = {x: stack.enter_context(ProcessPoolExecutor(1, spawn)) for x in kinds}
        answers = {x: workers[x].submit(load, kinds[x], x, options, cache).result() for x in kinds}
        want = answers["eager"]
        for name, got in answers.items():
            if got is not None and not np.abs(got - want).max() <= tolerance * np.abs(want).max():
                raise AssertionError(f"{name} differs from eager")
        rounds = [{x: workers[x].submit(take_turn).result() for x in kinds} for _ in range(ROUNDS)]
        return {
            x: (np.min([turns[x] for turns in rounds], 0), worker.submit(peak_megabytes).result())
            for x, worker in workers.items()
        }


def serve_stream(options):
    results = race(
        dict.fromkeys(["eager", "onnxruntime", *options.backends], Encoder), options, TOLERANCE
    )
    tokens = sum(x["input_ids"].size for x in stream())
    is_single = np.array([len(x["input_ids"]) == 1 for x in stream()])
    print(f"{ENCODER}: {REQUESTS} requests, {tokens:,} tokens\n")
    print("| | All, s | Those of one text, ms | 1 x 12, ms | Peak, MB |\n|---|--:|--:|--:|--:|")
    rows = {}
    for name, (times, peak) in results.items():
        times, short = times[:-1], times[-1]
        rows[name] = np.array([times.sum(), 1e3 * times[is_single].sum(), 1e3 * short, peak])
    for name, row in rows.items():
        print("| {} | {:.2f} | {:.0f} | {:.2f} | {:.0f} |".format(name, *row))
    for name in options.backends:
        speeds, memory = rows["onnxruntime"] / rows[name], rows[name][3] / rows["eager"][3]
        print(
            f"\n{name}: {speeds[0]:.2f}x ONNX Runtime in all, and {speeds[2]:.2f}x at 1 x 12. "
            f"Its peak is {memory:.2f}x eager's.\n"
        )


def serve_tokens(options):
    kinds = {**dict.fromkeys(["eager", *options.backends], Writer), "reading": Reader}
    results = race(kinds, options, 0)
    (reading,), _ = results.pop("reading")
    print(f"{WRITER}: {NEW_TOKENS} tokens. Reading its weights takes {1e3 * reading:.1f} ms\n")
    print("| | A token, ms | Of the speed of reading | Peak, MB |\n|---|--:|--:|--:|")
    for name, ((seconds,), peak) in results.items():
        print(f"| {name} | {1e3 * seconds:.1f} | {reading / seconds:.0%} | {peak:.0f} |")


def main():
    parts = {"stream": serve_stream, "generate": serve_tokens}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", nargs="?", choices=parts, help="run only this one")
    parser.add_argument("--backends", nargs="+", default=["fusewright"])
    parser.add_argument(
        "--copy-weights", action="store_true", help="take MiniLM's out of their mapped file"
    )
    parser.add_argument("--static-cache", action="store_true", help="of keys and values")
    options = parser.parse_args()
    for part in [options.part] if options.part else parts:
        parts[part](options)


if __name__ == "__main__":
    main()
