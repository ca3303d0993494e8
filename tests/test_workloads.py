"""The benchmarks' workloads compile whole, and agree with NumPy."""

import re

import numpy as np
import pytest

import fusewright as fw
from benchmarks.workloads import WORKLOADS, make_arguments
from fusewright.targets import host_target

ONE_KERNEL = {
    "bias_gelu": "pointwise",
    "softmax": "normalization",
    "add_layernorm": "normalization",
    "rmsnorm": "normalization",
    "transpose_add": "transpose",
    "rope": "pointwise",
    "laplacian": "pointwise",
}


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


@pytest.mark.parametrize("name", WORKLOADS)
def test_results(name):
    """Against NumPy in float64. Terms cancel, so an error is relative to the largest result."""
    fn = WORKLOADS[name]
    compiled = fw.jit(fn, strict=True)
    for size in [(67, 263), (256, 1024)]:
        arguments = make_arguments(name, *size)
        wide = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in arguments]
        results = map(as_tuple, (compiled(*arguments), fn(*arguments), fn(*wide)))
        for got, plain, precise in zip(*results, strict=True):
            assert (type(got), got.dtype, got.shape) == (type(plain), plain.dtype, plain.shape)
            tolerance = 8 * np.finfo(got.dtype).eps * np.abs(precise).max()
            np.testing.assert_allclose(got, precise, rtol=0, atol=tolerance, equal_nan=False)
        assert fw.explain(compiled, *arguments).host_ops == []


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_kernel_of_full_width_vectors(name):
    (kernel,) = fw.explain(WORKLOADS[name], *make_arguments(name, 256, 1024)).kernels
    assert kernel.scheduler == ONE_KERNEL[name]
    register = {16: "xmm", 32: "ymm", 64: "zmm"}[host_target().vector_bytes]
    x86, arm = rf"(add|mul)ps\s.*{register}", r"f(add|mul)\b.*\.4s"
    assert re.search(f"{x86}|{arm}", kernel.assembly)
