"""The repeated stretches of a tape become loops.

steps     the tape as arrays
repeats   finds where the tokens repeat
flow      finds where each operand comes from: this iteration, an earlier one, or outside
drafts    makes a loop op of one run
columns   says which of its numbers change, and specializes those
waste     gives up where NumPy would be faster
rewrite   writes the tape again, with those in it
limits    gives up while the tape is recorded, if it is too long

A loop is made only of what the tape holds. Every operand of every iteration is checked, and every
number is kept, so rolling cannot change a result.
"""

from fusewright.frontends.numpy.rolling.limits import watch
from fusewright.frontends.numpy.rolling.rewrite import roll

__all__ = ["roll", "watch"]
