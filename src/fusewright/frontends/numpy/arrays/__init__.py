"""NumPy's mutable arrays, on top of the tape's immutable values.

proxies     are what the clone holds in place of arrays and scalar arguments
operators   are their special methods: `+`, `<`, `float` and the rest
arrays      turns `views` and writes into new values
strides     has NumPy's rules for those, and `orders` its rules for the layout of a result
selections  puts off `x[mask]`, so that a masked update fuses, and so do the uses in `selected`
stores      logs which elements of the caller's arrays have been written
overlap     follows and guards arguments that share memory, which `footprints` finds
holders     is the base of the proxies for what holds arrays: `flat`, `flags` and `memmaps`
choices     is a number whose type depends on values, as that of `max(x.max(), 1e-12)` does
gpu         lets CuPy arrays in
"""
