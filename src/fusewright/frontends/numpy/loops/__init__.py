"""Compiles a loop from its code: its syntax tree is run once, on typed symbolic values.

The native loop never raises. At each statement that follows a store it has a *checkpoint*. Where a
check fails, or a statement cannot be compiled, it takes the last checkpoint's *exit*: its variables
go back to Python, which resumes there and finishes the iteration. So every error is Python's own.
Other compilers call that a side exit, or deoptimization.

site         stands before a loop in rewritten code: it compiles, calls, and resumes
compiler     interprets the loop until its types settle, and has the back end finish it
worth        weighs what the loop saves against what it spends on objects
script       is a function's statements in a simpler form, with what is live at each
statements   interprets statements
expressions  interprets expressions and calls
iteration    says what a `for` goes over
operators    says what operators, subscripts and attributes do
library      says what the functions of Python and NumPy do
draws        draws single random numbers
numbas       says when a function that numba has jitted can be inlined
comprehensions  writes those, `sum`, `min` and the like as loops
names        reads and binds variables, globals and attributes
flow         joins the variables where paths meet
checkpoints  keeps the variables, and makes the exits
entry        reads the variables, globals and attributes from outside the loop, under guards
resuming     makes the Python code that goes on from an exit
forms        are the types of values
values       are what an expression evaluates to
writer       appends statements of `fusewright.loops`
scalars      is the arithmetic of Python's and NumPy's numbers
arrays       is that of arrays, as loops over their elements
objects      boxes and unboxes values, and uses containers and NumPy's other functions
"""
