"""What one trace has seen.

trace        holds it all, and lets values in from outside
tape         records ops (with `cuts`), and `journal` keeps them and builds the `Fusion`
constants    are the arrays and numbers that the function makes for itself
checks       records an `assert` of the user's, and `guesses` are branches that are checked too
known        finds the values that depend on shapes and constants alone
uses         finds what a finished tape makes of a number that the call has read
samples      gives the elements of a value, for the trial of a host op or for a guess

What may differ from call to call:

sizes        are integers as expressions, and `spans` are ranges of them
quantities   has what is assumed of those, in terms of `polynomials`
measures     has the fusion compute those that depend on a host op's result
symbols      are the numbers that the user's code holds, and `numbers` keeps them
"""
