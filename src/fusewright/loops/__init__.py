"""The back end for the user's loops: an imperative IR, its analyses, and its LLVM IR. Internal.

A `Fusion` is pure and has no control flow. A loop stores into memory, branches, and may have to
stop at any statement, so it has this smaller IR of its own. The two share the op table.

An array op is vectorized as it is written: it is a `For` that has lanes. A loop of the user's is
vectorized by LLVM if it is innermost and has no checks left, and otherwise by `lanes`.

expressions   are pure values, each with the interval that it lies in
statements    are all else: memory, branches, loops, checks and exits
bounds        finds the extremes of an expression over the iterations of a nest
work          estimates what statements cost
hoisting      replaces the checks in a nest by one test before it
dependence    proves that iterations are independent
parallel      gives those to threads
lanes         gives them to the lanes of a vector, with masks in place of branches
distribution  parts what is independent in a loop from what it carries
tiling        queues the sweeps of several time steps, to be run band by band
polling       keeps Ctrl-C within reach
versioning    applies all that to each loop
operations    is the LLVM IR of an expression
accesses      is that of a load or a store, in one lane or in many
emitter       is that of statements and functions
"""
