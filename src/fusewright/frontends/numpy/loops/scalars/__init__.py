"""Numbers, each with the rules of its own type.

numbers     holds one whose type is known only at run time
integers    Python's `int`
floats      Python's `float` and `complex`
numpys      NumPy's scalars, and the elements of its arrays
arithmetic  chooses among those, for each operator
functions   `math`, and the builtins that take numbers
"""
