"""The graphs of torch.fx, ONNX and XLA, as graphs that `fusewright.graph` can walk.

A framework is imported only when its adapter is called, and reading HLO needs none.

model  the graph that they all return
fx     torch.fx and torch.export
onnx   ONNX, through onnx-ir
hlo    XLA, from the text that `hlo_scanner` and `hlo_parser` read
"""

from fusewright.adapters.fx import from_fx
from fusewright.adapters.hlo import from_hlo
from fusewright.adapters.model import ModelError, ModelGraph
from fusewright.adapters.onnx import from_onnx

__all__ = ["ModelError", "ModelGraph", "from_fx", "from_hlo", "from_onnx"]
