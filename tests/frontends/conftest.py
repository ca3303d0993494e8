import pytest

from fusewright.frontends.numpy.dispatch import jitted as dispatch
from fusewright.ir import evaluate
from fusewright.ir.core.scalar import Scalar
from fusewright.runtime.failures import RunFailure


class EvaluatedProgram:
    def __init__(self, fusion, *options):
        self.fusion, self.program = fusion, self

    def serves(self, values):
        return True

    def bind(self, values):
        def call(numbers, *arrays):
            given = iter(arrays)
            pairs = zip(self.fusion.arguments, values, strict=True)
            inputs = [value if isinstance(port, Scalar) else next(given) for port, value in pairs]
            try:
                return evaluate(self.fusion, inputs)
            except IndexError as error:
                raise RunFailure from error

        return call


@pytest.fixture
def evaluator(monkeypatch):
    """Run fusions on the reference evaluator, for sweeps that are too large to compile."""
    monkeypatch.setattr(dispatch, "Executable", EvaluatedProgram)
