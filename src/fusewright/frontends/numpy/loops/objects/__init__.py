"""Python's objects, used where they lie. A loop that uses any keeps the GIL.

boxing      makes an object of a value, and a value of an object
containers  lists, dicts, sets, strings and attributes
hosted      calls functions that cannot run the user's code
"""
