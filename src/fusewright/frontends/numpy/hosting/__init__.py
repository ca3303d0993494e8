"""Calls that have no kernel, and run as they are between kernels.

host_functions  says which functions may be such calls
host            records one
folds           makes the call at once, if it only computes with shapes
shapes          says what shapes its results are expected to have
host_calls      wraps it as a function from flat operands to flat results
loans           hands it arrays of its own, laid out as NumPy's would be (but see `lending`)
reach           proves that it cannot see an array whose stores are still to come
"""
