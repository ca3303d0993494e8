"""Trains a compiled model in two processes, with data parallelism and then tensor parallelism.

    pip install ".[torch]"
    python examples/two_ranks.py

The ranks talk over gloo on the loopback interface. Each checks its losses and its final weights
against those of an uncompiled copy that it trains alone on the whole batch.
"""

import copy
import os
import socket
import tempfile
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

import fusewright as fw

RANKS = 2
WIDTH = 256


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        return x + self.down(nn.functional.gelu(self.up(self.norm(x))))


def train(model, x, y):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    losses = []
    for _ in range(3):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses)


def data_parallel(model, x, y):
    """Each rank has the whole model and half the batch. Gradients are averaged."""
    # Buckets this small make Dynamo cut the graph between them, as it does for a large model.
    wrapped = DistributedDataParallel(model, bucket_cap_mb=1)
    x, y = (whole.chunk(RANKS)[dist.get_rank()] for whole in (x, y))
    losses = train(torch.compile(wrapped, backend="fusewright"), x, y)
    dist.all_reduce(losses)
    return losses / RANKS


def tensor_parallel(model, x, y):
    """Each rank has half of each matrix and the whole batch. The graphs contain all-reduces."""
    mesh = init_device_mesh("cpu", (RANKS,))
    for block in model:
        parallelize_module(block, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
    return train(torch.compile(model, backend="fusewright", fullgraph=True), x, y)


def run_rank(rank, rendezvous):
    options = {"rank": rank, "world_size": RANKS, "timeout": timedelta(minutes=5)}
    dist.init_process_group("gloo", init_method=rendezvous, **options)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    initial, (x, y) = nn.Sequential(Block(), Block()), torch.randn(2, 16, WIDTH)
    expected = train(alone := copy.deepcopy(initial), x, y)
    for parallel in (data_parallel, tensor_parallel):
        before = fw.stats().kernel_runs
        losses = parallel(model := copy.deepcopy(initial), x, y)
        weights = [w.full_tensor() if isinstance(w, DTensor) else w for w in model.parameters()]
        torch.testing.assert_close((losses, weights), (expected, list(alone.parameters())))
        runs = fw.stats().kernel_runs - before
        print(f"Rank {rank}: {parallel.__name__} matches one process, in {runs} kernel runs.")
    dist.destroy_process_group()


if __name__ == "__main__":
    (_, os.environ["GLOO_SOCKET_IFNAME"]), *_ = socket.if_nameindex()  # Loopback is the first.
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(run_rank, [Path(folder, "rendezvous").as_uri()], RANKS)
