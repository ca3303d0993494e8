"""The nodes of the IR, in an order to read them in.

nodes         values and exprs
dtypes        element types
scalar        numbers, and arithmetic on sizes
shapes        what is known of sizes, and what has been assumed of them
axis          axes, and the split, merge and resize between them
permutations  orders of axes
tensor        tensors, and the schedule primitives of one
exprs         the classes of ops
callee        what the function of a host call declares
reducers      the ways to reduce an axis
printing      ops and their schedules as text
fusion        a whole program
layout        how an input lies in memory
places        the user's lines

A value names its fusion, and an op its tensors, though those are built from values and ops. Such an
import is for annotations only.
"""
