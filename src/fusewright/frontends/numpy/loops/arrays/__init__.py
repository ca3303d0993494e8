"""Array expressions in a loop. An elementwise one is *lazy* until it has to be stored.

views        indexes, and makes views
sweeps       goes over the elements of a shape, in vector lanes and on threads
storing      allocates arrays, and stores into them
elementwise  broadcasts, and applies ufuncs
indexing     reads and writes by any index, masks and arrays of indices included
reductions   sums, extremes and products
functions    the rest of NumPy's functions and methods that have loops of ours
"""
