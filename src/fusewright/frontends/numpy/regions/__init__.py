"""Runs a function that cannot be traced whole as compiled *regions*, with *breaks* between them.

An abandoned trace has had no effect, so its statements can simply run. The function is rewritten
to try each stretch of statements as a region, and to run them itself where that declines:

    def step(x):                        def step(x):
        y = np.exp(x) * 2                   if region_1(cells of x, y and t) declines:
        print(y.sum())                          y = np.exp(x) * 2
        return y / 3 + 1                        t = y.sum()
                                            print(t)
                                            ...

A region that is abandoned is split in turn, while the function runs. All variables are cells, so
its parts can run as a closure on the frame's own variables. The next call has them inline.

tags           are what the rewriting adds to a syntax tree
source         finds a function's AST, if that compiles to its bytecode
scopes         says which names are its variables, and which of those others can see
introspection  finds the code that reads a frame
liveness       says which variables are still needed
locating       finds the node at which to break
hoisting       rewrites a statement so that this node stands alone
carving        groups the other statements into regions
emitting       makes code of all that, with the user's file name and lines
frames         keeps the rewriting out of tracebacks, warnings and `locals()`
ticks          has that code tell a report which line it runs
region         traces one region, calls it, or has it split
worth          says whether a region pays for its call
calls          decides which functions that are called at a break are split too
callbacks      has SciPy's solvers call the user's functions split
functions      keeps the regions and the code of one function
strictness     says which breaks are errors under `strict=True`
splitter       keeps the split functions of one jitted function
"""
