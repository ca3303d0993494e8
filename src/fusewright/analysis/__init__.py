"""What is known about a fusion, without changing it. Internal.

poly       index expressions, in a normal form
extents    which sizes are equal
id_graph   which axes are the same axis
indexing   from the indices of some axes to those of others
stages     which elements each stored tensor computes and reads
costs      what an op takes to run and to compile
storage    which tensors are worth storing
"""
