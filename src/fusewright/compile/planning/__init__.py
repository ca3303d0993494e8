"""A fusion becomes a program.

planner      plans a whole call: its inputs, its writes, its results and its assumptions
blocks       plans the segments of the fusion
placement    says which tensors share an array, and which are stored straight into another's
overlaps     says whether a kernel reads the elements that a write replaces
staging      says which inputs are worked on as copies, so that no store is lost or torn
"""
