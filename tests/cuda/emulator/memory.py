"""Address spaces, which check each access.

Two accesses race if one writes, they are by different threads, and no barrier is between them. A
barrier orders only the threads of one block. So each address remembers a *stamp* for its last write
and for its last reads: the block, how many barriers that had passed, and the thread.
"""

import bisect

import numpy as np

_NEVER, _IN_FLIGHT = -1, -2
_BLOCK, _EPOCH = 40, 11  # Where these begin in a stamp.
_MANY_THREADS, _MANY_BLOCKS = 2**_EPOCH - 1, 2**62

_FIRST_ADDRESS = 0x5500_0000_0000  # Nothing of this process is there, so the host cannot read it.
_GAP = 2**36


class Fault(AssertionError):
    """The kernel is wrong, whatever it gave."""


def stamps_of(blocks, epochs, threads):
    return blocks << _BLOCK | epochs << _EPOCH | threads


class Space:
    """Bytes, and who has touched them in this launch."""

    def __init__(self, name, data, starts_undefined=False):
        self.name, self.data, self._starts_undefined = name, data, starts_undefined
        self.forget()

    def forget(self):
        self._grain, self._writes, self._reads = None, None, None

    def load(self, offsets, size, stamps, is_constant=False):
        writes, reads, rows = self._history(offsets, size)
        stamps, written, read = stamps[:, None], writes[rows], reads[rows]
        self._refuse(written == _IN_FLIGHT, "a read of {} whose copy has not been waited for")
        self._refuse(_races(written, stamps), "a race: a read of {} that another thread wrote")
        if is_constant:
            self._refuse(written != _NEVER, "a non-coherent read of {} that has been written")
            reads[rows] = _MANY_BLOCKS
        else:
            reads[rows] = _joined(read, stamps)
            for shift, mark in (0, _MANY_THREADS), (_BLOCK, _MANY_BLOCKS):  # In this instruction.
                is_lost = (reads[rows, 0] ^ stamps[:, 0]) >> shift != 0
                reads[rows[is_lost]] |= mark
        if self._starts_undefined:
            self._refuse(written == _NEVER, "a read of {} that nothing has written")
        return self._rows(size)[rows]

    def store(self, offsets, values, stamps, is_in_flight=False):
        writes, reads, rows = self._history(offsets, values.shape[1])
        stamps = stamps[:, None]
        self._refuse(_races(writes[rows], stamps), "a race: two threads write {}")
        self._refuse(_races(reads[rows], stamps), "a race: a write of {} that another thread read")
        writes[rows] = stamps
        self._refuse(writes[rows] != stamps, "a race: two threads write {}")
        if is_in_flight:
            writes[rows] = _IN_FLIGHT
        self._rows(values.shape[1])[rows] = values

    def arrive(self, offsets, size, stamps):
        writes, _, rows = self._history(offsets, size)
        writes[rows] = stamps[:, None]

    def _rows(self, size):
        return self.data[: len(self.data) // size * size].reshape(-1, size)

    def _history(self, offsets, size):
        """Stamps are kept for pieces as small as the smallest access so far."""
        if self._grain is None:
            count = -(-len(self.data) // 16) * 16 // size
            self._grain, self._writes, self._reads = size, *np.full((2, count), _NEVER)
        elif size < self._grain:
            self._writes, self._reads = (
                x.repeat(self._grain // size) for x in (self._writes, self._reads)
            )
            self._grain = size
        each = size // self._grain
        return self._writes.reshape(-1, each), self._reads.reshape(-1, each), offsets // size

    def _refuse(self, is_wrong, message):
        if is_wrong.any():
            raise Fault(message.format(self.name))


def _races(earlier, now):
    apart = earlier ^ now
    return (earlier != _NEVER) & ((apart >> _BLOCK != 0) | ((apart >> _EPOCH == 0) & (apart != 0)))


def _joined(earlier, now):
    """The stamp for the reads so far and one more."""
    is_elsewhere = (earlier ^ now) >> _BLOCK != 0
    marks = np.where(is_elsewhere, _MANY_BLOCKS, _MANY_THREADS)
    return np.where(_races(earlier, now), now | marks, now)


def check_range(offsets, size, limit, name):
    if (is_outside := (offsets < 0) | (offsets > limit - size)).any():
        raise Fault(f"out of bounds: {size} bytes at {offsets[is_outside][0]} of {limit} in {name}")


class GlobalMemory:
    """Allocations lie far apart, and have no slack."""

    def __init__(self):
        self._starts, self._spaces, self._touched = [], {}, set()
        self._next = _FIRST_ADDRESS

    def allocate(self, size):
        """Returns an address. Its bytes start as those of NaN."""
        self._next += _GAP
        return self.adopt(self._next, np.full(size, 255, np.uint8))

    def adopt(self, address, data):
        """Put these bytes at an address, in place of any that were there."""
        first, last = (bisect.bisect_left(self._starts, address + x) for x in (0, len(data) or 1))
        self._starts[first:last] = [address]
        self._spaces[address] = Space("global memory", data)
        return address

    def find(self, address):
        """The allocation that is nearest below, and where it starts."""
        if not (at := bisect.bisect_right(self._starts, address)):
            raise Fault(f"out of bounds: nothing is allocated at {address:#x}")
        return self._spaces[self._starts[at - 1]], self._starts[at - 1]

    def locate(self, addresses, size):
        """One instruction's accesses are all to one array."""
        space, start = self.find(int(addresses.max()))
        check_range(addresses - start, size, len(space.data), space.name)
        self._touched.add(space)
        return space, addresses - start

    def end_launch(self):
        while self._touched:
            self._touched.pop().forget()
