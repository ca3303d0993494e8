"""Random programs on a GPU. `python -m tests.fuzz --emulator` runs more seeds, or just one."""

import pytest

from tests.fuzz.check import Mode, check


@pytest.mark.parametrize("seed", range(24))
def test_automatic_schedules(gpu, seed):
    check(seed, Mode.AUTOMATIC, gpu=gpu)


@pytest.mark.parametrize("seed", [*range(100, 124), 2066, 2078])
def test_legal_schedules_with_threads_are_honoured(gpu, seed):
    check(seed, Mode.LEGAL, gpu=gpu)
