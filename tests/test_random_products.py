"""Random matmuls and attention. `python -m tests.fuzz.products` runs more seeds."""

import pytest

from tests.fuzz.products import check


@pytest.mark.parametrize("seed", range(90))
def test_they_match_numpy_with_no_host_op(seed):
    check(seed)
