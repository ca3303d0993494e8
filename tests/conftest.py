import itertools

import pytest

from fusewright.codegen.kernel import generate
from fusewright.codegen.machine import compile_object
from fusewright.compile.kernels import kernels
from fusewright.errors import FusewrightError
from fusewright.frontends.numpy.loops import site
from fusewright.ir import verify
from fusewright.lower import lower
from fusewright.targets import CpuTarget

AARCH64 = CpuTarget("aarch64-unknown-linux-gnu", "generic", "+neon")

_numbers = itertools.count()


def pytest_addoption(parser):
    parser.addoption(
        "--aarch64", action="store_true", help="also compile every kernel for AArch64 (not run)"
    )
    parser.addoption("--gpu", action="store_true", help="run tests/cuda on a real GPU, with CuPy")
    parser.addoption("--t4", action="store_true", help="emulate a T4 in tests/cuda, not an H100")
    parser.addoption(
        "--every-dtype", action="store_true", help="try each op on a GPU with them all"
    )


@pytest.fixture(autouse=True, scope="session")
def cache_root(tmp_path_factory):
    """The suite leaves the user's caches alone."""
    root = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FUSEWRIGHT_CACHE_DIR", str(root))
        patch.setenv("TORCHINDUCTOR_CACHE_DIR", str(root / "torch"))
        yield root


@pytest.fixture(autouse=True)
def empty_cache(cache_root, monkeypatch):
    """What a test compiles does not depend on the tests before it."""
    number = next(_numbers)
    monkeypatch.setenv("FUSEWRIGHT_CACHE_DIR", str(cache_root / str(number)))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(cache_root / f"torch-{number}"))


@pytest.fixture(autouse=True, scope="session")
def show_the_faults_of_loops():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(site, "FAULTS", ())
        yield


@pytest.fixture(autouse=True, scope="session")
def verify_every_schedule():
    """Every kernel is lowered here, for a CPU or a GPU."""

    def verify_and_lower(fusion, *args, **kwargs):
        try:
            verify(fusion)
        except FusewrightError as error:  # As a failure, no fallback can catch it.
            pytest.fail(f"a scheduler left an {error}\n{fusion}")
        return lower(fusion, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "lower", verify_and_lower)
        yield


@pytest.fixture(autouse=True, scope="session")
def also_for_aarch64(request):
    def generate_twice(loops, target):
        compile_object(generate(loops, AARCH64).text, AARCH64)
        return generate(loops, target)

    with pytest.MonkeyPatch.context() as patch:
        if request.config.getoption("--aarch64"):
            patch.setattr(kernels, "generate", generate_twice)
        yield
