"""All that a warm call does besides running its kernels.

guards       are the tests that a call must pass, each of which can say why one fails
layouts      guards an array, and leaves its sizes symbolic
assumptions  guards what has been assumed of sizes, and packs the program's numbers
errstate     says whether NumPy is set to act on floating-point errors
results      makes outputs of what was returned or written
commits      makes the stores, and keeps the updates of other threads
entries      puts these together as one routine, which is an entry of the cache
"""
