"""Tensor formulas that belong to no framework. Internal.

A front end settles types and arguments by its framework's rules, and then calls a formula.

context      the fusion that is being built, and questions about its sizes
terms        tensors with operators, which formulas are written in
formulas     softmax, moments, norms, rounding, triangles and the like
indices      where the axes of an index's arrays go
windows      sliding windows, and sums back over them
convolution  filters, convolutions and their gradients
distances    from each row of one matrix to each row of another
scans        running extremes with their positions, and `logaddexp`
"""
