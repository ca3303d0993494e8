import numpy as np
import pytest

from fusewright.frontends.numpy.dispatch import programs
from fusewright.ir import evaluate
from fusewright.ir.core.scalar import Scalar, words_of
from fusewright.runtime.failures import RunFailure


class EvaluatedProgram:
    def __init__(self, fusion, *arguments, **options):
        self.fusion, self.program = fusion, self

    def serves(self, values):
        return True

    def bind(self, values):
        def call(numbers, *arrays):
            given, start, inputs = iter(arrays), 0, []
            for port in self.fusion.arguments:
                if isinstance(port, Scalar):
                    inputs.append(np.frombuffer(numbers, port.dtype.numpy, 1, start).item())
                    start += 8 * words_of(port.dtype)
                else:
                    inputs.append(next(given))
            try:
                return evaluate(self.fusion, inputs)
            except IndexError as error:
                raise RunFailure from error

        return call


@pytest.fixture
def evaluator(monkeypatch):
    """Run fusions on the reference evaluator, for sweeps that are too large to compile."""
    monkeypatch.setattr(programs, "Executable", EvaluatedProgram)
