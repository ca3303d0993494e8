"""Runs a clone of the user's Python, guarding all that it reads and deferring all that it changes.

sandbox          makes the clone, and wraps each value that reaches it (`inspection` helps)
fragments        are the statements of a region, which it runs in place of a function
standins         are what it holds in place of objects
attributes       reads through a stand-in
special_methods  applies an operator to one
instances        are the objects that the clone makes itself
containers       are the caller's lists and dicts: copies, or `lazy` stand-ins
methods          are the bound methods of those, and of arrays
classes          guards what their classes declare
replacements     are the builtins that would tell a wrapper from the real thing
inquiries        are the calls that are made for real, such as `inspect.signature`
settings         are the filters of warnings and `np.seterr`, which it may change for a while
attempts         trace into a function that could be a host op
trips            ends the trace at a loop that is long, with what `bodies` finds of its ops
onlookers        keeps a debugger's look at a wrapper from ending the trace

What the clone changes outside itself becomes `stores`, which the cache entry makes last:

overlays         keep them by object and key, and guard which objects are one
assignments      are those to attributes, `environments` to globals, `cells` to captured variables
updates          finds how a stored number comes from the one that it replaces
finalizers       refuses those that could run a `__del__`

Some instructions reach no wrapper:

cpython          puts a call at each, and has all else that depends on Python's version
branches         reads that code, to tell a check from any other branch
probes           are those calls: for `is` (`identity`), calls (`call_sites`), handlers (`caught`),
                 patterns (`subtyping`, which also serves `isinstance`) and loops
"""
