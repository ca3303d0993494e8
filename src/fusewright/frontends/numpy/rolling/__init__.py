"""The repeated stretches of a tape become loops.

steps     the tape's entries, each as a pattern, its operands and its numbers
repeats   finds where the patterns repeat
flow      finds where each operand comes from: this iteration, an earlier one, or outside
drafts    makes a loop op of one run
waste     gives up where NumPy would be faster
rewrite   writes the tape again, with those in it

A loop is made only of what the tape holds. Every operand of every iteration is checked, and every
number is kept, so rolling cannot change a result.
"""

from fusewright.frontends.numpy.rolling.rewrite import check_length, roll

__all__ = ["check_length", "roll"]
