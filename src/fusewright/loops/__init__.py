"""The back end for the user's loops: an imperative IR, its analyses, and its LLVM IR. Internal.

A `Fusion` is pure and has no control flow. A loop stores into memory, branches, and may have to
stop at any statement, so it has this smaller IR of its own. The two share the op table.

expressions  are pure values, each with the interval that it lies in
statements   are all else: memory, branches, loops, checks and exits
bounds       finds the extremes of an expression over the iterations of a nest
hoisting     replaces the checks in a nest by one test before it
parallel     proves iterations independent, and gives them to threads
versioning   applies those two to each loop, and places the polls for Ctrl-C
operations   is the LLVM IR of an expression
accesses     is that of a load or a store, in one lane or in many
emitter      is that of statements and functions
"""
