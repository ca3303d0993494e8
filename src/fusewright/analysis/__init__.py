"""What is known about a fusion, without changing it. Internal.

poly       index expressions, in a normal form
extents    which sizes are equal
id_graph   which axes are the same axis
indexing   from the indices of some axes to those of others
windows    whether two views of a tensor are the same, or lie apart
stages     which elements each stored tensor computes and reads
costs      what an op takes to run and to compile
selections what a stage computes only for the elements that a mask selects
storage    which tensors are worth storing
"""
