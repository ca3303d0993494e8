"""The `torch.compile` back end. PyTorch finds `backend` through an entry point. Internal.

entry           has AOTAutograd make graphs of ATen ops, and runs in eager what they get wrong
calls           chooses, for each call, between those graphs and eager
caching         keeps those graphs in AOTAutograd's cache, under a name from `cache_keys`
precompiled     saves and loads the back end's whole result, for `aot_compile`
pickling        turns a graph and its metadata into bytes, for both
artifacts       has `torch.compiler.save_cache_artifacts` carry our own files
writes          watches AOTAutograd make a graph pure, for the writes that it would lose
returned_views  finds the views of a changed argument that would be returned at the wrong place
overlaps        finds, at each call, whether a tensor that the graph changes overlaps another
storage         finds the tensors that kernels cannot read, such as batched ones
autograd        lets `vmap` into a backward pass, and keeps a double backward out
interception    stands in for a function of PyTorch's, where it offers no hook
guards          has Dynamo compile again after changes that its own guards miss
floats          keeps a float that changes, such as a learning rate, from being compiled in
graphs          runs a graph of ATen ops: finds the fusion and the routine for each call's sizes
weights         keeps packed copies of its weights, while those provably stay as they were
conversion      turns a graph into one fusion, in which an op with no lowering is a host op
updates         finds where a graph changes tensors in place, and where it could
ops             the lowerings, and the choice of decompositions
lowering        what a lowering is given
values          what a conversion knows of a tensor, and a host op of its arguments
sizes           PyTorch's symbolic sizes, as numbers and as the IR's scalars
tensors         what a program does with tensors, and the routine that runs each ATen op
failures        raises what eager would, when a kernel finds a bad index
places          finds the user's line behind a node
reporting       plans the graphs of a call, for `fw.explain`
threads         has kernels run on PyTorch's own threads
devices         all that depends on where the tensors are, with `cuda` for a GPU
"""

from fusewright.frontends.torch.entry import backend

__all__ = ["backend"]
