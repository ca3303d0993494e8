"""The counts that a campaign ends with. They show how much of it tested a trace that was reused."""

import fusewright as fw


def counted(tally, compiled):
    """`compiled`, with its calls after the first counted."""
    is_first = True

    def call(*arguments):
        nonlocal is_first
        is_later, is_first, traces = not is_first, False, fw.stats().traces
        tally["later calls"] += is_later
        results = compiled(*arguments)
        tally["later calls, valid"] += is_later
        tally["later calls, valid, with no new trace"] += is_later and fw.stats().traces == traces
        return results

    return call


def summary(tally):
    """A line for each count. That of "x, y" is also given as a share of that of "x"."""
    lines = []
    for name, count in sorted(tally.items()):
        whole = tally[name.rpartition(", ")[0]]
        lines.append(f"{count:>10}  {name}" + (f" ({count / whole:.0%})" if whole else ""))
    return "\n".join(lines)
