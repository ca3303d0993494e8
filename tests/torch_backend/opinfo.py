"""Runs PyTorch's own samples of each op that has a lowering, forward and backward.

python -m tests.torch_backend.opinfo [--dtypes float32,bfloat16] [--dynamic] [--most N] [NAME ...]
"""

import argparse
import itertools
import math
import random
import sys
import warnings

import numpy as np
import torch
from torch.testing._internal import common_methods_invocations as databases
from torch.testing._internal.common_utils import SEED
from torch.utils._python_dispatch import TorchDispatchMode

from fusewright.frontends.torch.ops import LOWERINGS, decompositions
from tests.torch_backend.harness import Case, Outcome, check, with_gradients

BATCH = 12
PATIENCE = 20
"""An op is passed over if none of this many first samples is ours."""

FOREACH = [
    *databases.foreach_unary_op_db,
    *databases.foreach_binary_op_db,
    *databases.foreach_pointwise_op_db,
    *databases.foreach_reduce_op_db,
    *databases.foreach_other_op_db,
]
INFOS = {info.full_name: info for info in (*databases.op_db, *FOREACH)}


def family(overload):
    """`add_.Tensor` and `add.out` become `add.Tensor` in a graph, so all three are "add"."""
    return overload.overloadpacket.__name__.strip("_")


OURS = {family(overload) for overload in (*LOWERINGS, *decompositions())}
# These become ours on the way to a graph.
OURS |= {"lift_fresh", "native_batch_norm", "native_batch_norm_legit", "normal"}


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, overload, types, args=(), kwargs=None):
        self.seen.add(overload)
        return overload(*args, **kwargs or {})


def samples_of(info, dtype, requires_grad, **options):
    """Seeded as `info.sample_inputs` does it, but that takes several tracebacks for each sample."""
    torch.default_generator.manual_seed(0)
    samples = iter(info.sample_inputs_func(info, "cpu", dtype, requires_grad, **options))
    while True:
        for seed in (torch.default_generator.manual_seed, random.seed, np.random.seed):
            seed(SEED)
        if (sample := next(samples, None)) is None:
            return
        yield sample


def cases_of(info, dtype):
    """The samples whose forward pass in eager is made of our ops alone."""
    if not info.supports_dtype(dtype, "cpu") or info.name.startswith("jiterator"):
        return
    has_gradient = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    is_foreach = info.name.startswith("_foreach")
    options = {"num_input_tensors": [2]} if is_foreach else {}
    samples = samples_of(info, dtype, has_gradient and dtype.is_floating_point, **options)
    function = info.method_variant if is_foreach else info.op
    patience = PATIENCE
    for sample in samples:
        case = Case(info.full_name, function, (sample.input, *sample.args), sample.kwargs)
        if is_ours(case):
            patience = math.inf
            yield case
        elif not (patience := patience - 1):
            return


def is_ours(case):
    """It also notes which overloads the case uses, and whether its values can be compared."""
    if any(x.layout is not torch.strided for x in case.tensors):
        return False
    try:
        inputs = case.inputs()
        with Recorder() as forward:
            results = case(*inputs)
    except (IndexError, RuntimeError, TypeError):  # Eager itself does not take this sample.
        return False
    if not results or not all(family(overload) in OURS for overload in forward.seen):
        return False
    try:
        with Recorder() as backward:
            with_gradients([results], [inputs])
    except (IndexError, RuntimeError):  # Eager has no gradient for it.
        case.tensors = [x.detach() for x in case.tensors]
    case.overloads = forward.seen | backward.seen
    is_random = any(torch.Tag.nondeterministic_seeded in x.tags for x in forward.seen)
    case.has_values = not (is_random or "empty" in case.name)
    return True


def check_all(cases, dynamic=False):
    outcome = Outcome()
    for start in range(0, len(cases), BATCH):
        check(cases[start : start + BATCH], dynamic, outcome)
    return outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(INFOS), help="of OpInfos; by default, all")
    parser.add_argument("--dtypes", default="float32,bfloat16")
    parser.add_argument("--dynamic", action="store_true", help="with symbolic sizes")
    parser.add_argument("--most", type=int, help="samples of each op and type, drawn with a seed")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    total, count = Outcome(), 0
    for name, dtype in itertools.product(options.names, options.dtypes.split(",")):
        cases = list(cases_of(INFOS[name], getattr(torch, dtype)))
        cases = random.Random(name).sample(cases, min(options.most or len(cases), len(cases)))
        outcome = check_all(cases, options.dynamic)
        if cases:
            declined = "".join(f"; ATen ran some {x}" for x in outcome.declined)
            print(f"{name} {dtype}: {len(cases)} samples{declined}", flush=True)
        for problem in outcome.untraceable:
            print("PyTorch cannot trace", problem)
        for failure in outcome.failures:
            print("FAIL", failure, flush=True)
        count += len(cases)
        total.lowered |= outcome.lowered
        total.failures += outcome.failures
    print(
        f"{count} samples, {len(total.failures)} failed; {len(total.lowered)} overloads in kernels"
    )
    return bool(total.failures)


if __name__ == "__main__":
    sys.exit(main())
