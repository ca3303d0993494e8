"""Front ends: each turns a framework's code into a `Fusion`. Internal.

common  tensor formulas, which belong to neither framework
numpy   traces a Python function, for `fw.jit`
torch   converts a graph of ATen ops, for `torch.compile`
memory  where an argument's elements lie, which both ask
"""
