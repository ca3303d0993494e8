"""Time pretrained models from the start of a process to their first answer.

From the repository's root:

    pip install '.[bench]'
    python -m benchmarks.model_start
    python -m benchmarks.model_start --train --models distilbert/distilgpt2

Each answer has a new process, which imports PyTorch, loads the model and takes one step. A back
end's first process has empty caches, and its later ones find what that left on the disk. Those
take turns, and each back end keeps its best. Every answer is checked against eager's.
"""

import argparse
import contextlib
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

from benchmarks import models


def first_answer(name, backend, shape, is_training, cache):
    """The seconds since before the process began, those of its step alone, and the results."""
    start = time.perf_counter()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        answer = process.submit(models.load, name, backend, shape, is_training, False, cache)
        step, results = answer.result()
        return time.perf_counter() - start, step, results


def race(name, backends, shape, is_training, rounds):
    """For each back end, the times with empty caches and with warm ones."""
    with contextlib.ExitStack() as stack:
        caches = {x: stack.enter_context(tempfile.TemporaryDirectory()) for x in backends}
        # This also fetches the model, so that no timed process waits for the network.
        *_, expected = first_answer(name, "eager", shape, is_training, caches["eager"])
        stack.enter_context(mock.patch.dict(os.environ, HF_HUB_OFFLINE="1"))
        times = {backend: [] for backend in backends}
        for _ in range(1 + rounds):
            for backend, cache in caches.items():
                *seconds, results = first_answer(name, backend, shape, is_training, cache)
                models.check(name, backend, results, expected, models.TOLERANCE)
                times[backend].append(seconds)
    return {backend: (cold, min(warm)) for backend, (cold, *warm) in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", nargs="+", default=models.MODELS[:2])
    parser.add_argument("--backends", nargs="+", default=["inductor", "fusewright"])
    parser.add_argument("--shape", type=models.shape_of, default=(1, 128), metavar="BxT")
    parser.add_argument("--train", action="store_true", help="add the backward pass")
    parser.add_argument(
        "--rounds",
        type=int,
        choices=range(1, 100),
        metavar="N",
        default=3,
        help="of processes with warm caches",
    )
    options = parser.parse_args()
    backends = list(dict.fromkeys(["eager", *options.backends]))
    print("Seconds from the start of a process to its first answer, and of that call alone\n")
    print(f"| Model | Caches | {' | '.join(backends)} |\n{'|---' * (len(backends) + 2)}|")
    for name in options.models:
        times = race(name, backends, options.shape, options.train, options.rounds)
        for caches, row in zip(("empty", "warm"), zip(*times.values(), strict=True), strict=True):
            cells = [f"{whole:.1f} ({step:.1f})" for whole, step in row]
            print(f"| {name} | {caches} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
