"""Time matmuls, a matmul with an epilogue, and attention, against NumPy's BLAS and the other peers.

From the repository's root:

    pip install '.[bench]'
    python -m benchmarks.products
    python -m benchmarks.products --only matmul --dtype float64

The method is that of `benchmarks.race`. For attention, eager is `scaled_dot_product_attention`.
"""

import argparse
import functools
import os
import statistics

import numpy as np
import threadpoolctl

from benchmarks import race

PEERS = {
    "matmul": ["numpy"],
    "linear_gelu": ["numpy", "eager", "xla", "inductor"],
    "attention": ["eager"],
    "causal_attention": ["eager"],
}
MATMULS = [(128, 384, 1536), (128, 768, 3072), (1024, 1024, 1024), (1, 768, 3072), (257, 513, 1031)]
SIZES = {
    "matmul": MATMULS,
    "linear_gelu": MATMULS[:2],
    "attention": [(12, 1024, 64)],
    "causal_attention": [(12, 1024, 64)],
}


def draw(name, size):
    rng, (m, k, n) = np.random.default_rng(0), size
    if "attention" in name:
        return list(rng.standard_normal((3, 1, *size), np.float32))
    x, w, bias = (rng.standard_normal(shape, np.float32) for shape in [(m, k), (k, n), n])
    return [x, w / k**0.5, bias][: 2 if name == "matmul" else 3]


def blas():
    return [f"{x['internal_api']} {x.get('architecture')}" for x in threadpoolctl.threadpool_info()]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--dtype", choices=race.DTYPES, default=race.DTYPES[0])
    options = parser.parse_args()
    for name in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":  # They would keep BLAS from its best.
        os.environ.pop(name, None)
    with race.processes_for(["numpy", "eager", "xla", "inductor", race.OURS]) as everyone:
        race.print_setting(everyone)
        print("NumPy's BLAS:", *everyone["numpy"].submit(blas).result())
        for name in options.only:
            processes = {system: everyone[system] for system in [*PEERS[name], race.OURS]}
            print()
            race.print_row(f"{name}, µs", [*processes, "best peer / ours"])
            race.print_row("---", ["---:"] * (len(processes) + 1))
            ratios = []
            for size in SIZES[name]:
                arguments = functools.partial(draw, name, size)
                heat = race.run_heat(processes, name, arguments, options.dtype)
                race.print_heat(" x ".join(map(str, size)), heat, processes)
                if heat.failures:
                    raise SystemExit(heat.failures)
                ratios.append(heat.ratio)
            print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}x")


if __name__ == "__main__":
    main()
