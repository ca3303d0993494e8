"""Array expressions in a loop. An elementwise one is *lazy* until it has to be stored.

views        indexes, and makes views
sweeps       goes over the elements of a shape, in vector lanes and on threads
storing      allocates arrays, and stores into them
elementwise  broadcasts, and applies ufuncs
indexing     reads and writes by any index, masks and arrays of indices included
reductions   sums, extremes and products
arguments    reads the axes, shapes and dtypes that NumPy's functions are given
creation     the functions that make, copy or join arrays
shapes       those that rearrange them
statistics   those that reduce them
functions    the tables of all those functions and methods
"""
