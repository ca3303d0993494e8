"""Python's objects, used where they lie. A loop that uses any keeps the GIL.

inference   finds the form of an object
unboxing    makes a value of an object, under guards
boxing      makes an object of a value
containers  lists, dicts, sets, strings and attributes
hosted      calls functions that cannot run the user's code
"""
