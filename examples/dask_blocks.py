"""The nearest of some centres for each row of a Dask array, on a cluster of worker processes.

python examples/dask_blocks.py [ROWS]
"""

import sys

import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster

import fusewright as fw

CENTRES = np.random.default_rng(0).standard_normal((32, 16))


@fw.jit(strict=True)
def nearest(points):
    return ((points[:, None, :] - CENTRES) ** 2).sum(axis=-1).argmin(axis=-1)


def local_cluster():
    """Two worker processes on this machine, which listen on loopback alone."""
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    return LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", scheduler_kwargs=scheduler
    )


def main(rows=400_000):
    points = da.random.default_rng(0).standard_normal((rows, 16), chunks=(-(-rows // 16), 16))
    with local_cluster() as cluster, Client(cluster) as client:
        got, expected = (
            points.map_blocks(function, drop_axis=1, meta=np.empty(0, np.intp)).compute()
            for function in (nearest, nearest.__wrapped__)
        )
        runs = [stats.kernel_runs for stats in client.run(fw.stats).values()]
    np.testing.assert_array_equal(got, expected, strict=True)
    print(f"{rows} labels match NumPy's.")
    print(f"The workers ran {sum(runs)} kernels.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
