import subprocess
import sys

PROGRAM = """
import sys
sys.modules.update(torch=None, onnx=None, onnx_ir=None, jax=None)
from fusewright.adapters import from_hlo, from_onnx
print(len(from_hlo("ENTRY e { x = f32[] constant(1) }").exprs))
from_onnx("model.onnx")
"""


def test_a_framework_is_needed_only_by_its_own_adapter():
    result = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert result.stdout == "1\n"
    assert "pip install 'fusewright[onnx]'" in result.stderr
