"""Random programs with loops, carried values and overlapping writes, against NumPy.

    python -m tests.fuzz.loops FIRST LAST

Every result must have NumPy's bits. Half of the programs compute with integers, which wrap. The
others use floats, and only the statements that have one order of rounding. A failure is shrunk.
Each program is called at several sizes and trip counts.
"""

import argparse
import collections
import random
import sys

import numpy as np

import fusewright as fw
from tests.fuzz.tally import counted, summary

SIZE = 12
MATRICES, VECTORS, SCALARS = ["a", "b"], ["u", "v", "w"], ["s", "t"]

# In braces, each drawn afresh: a matrix, a vector, a scalar, a plain or computed index, a number.
STATEMENTS = """
{M}[{I}, {I}] = {S} + {M}[{I}, {I}] * {N}
{M}[{I}][{I}] -= {V}[{I}]
{M}.T[{I}, 1:] += {V}[:-1]
{M}[{I}] = {V} + {M}[:, {I}]
{M}[:, {I}] = {M}[{I}, ::-1] ^ {N}
{M}[1:-1, 1:-1] += {M}[2:, 1:-1] - {M}[1:-1, :-2]
{M}[::2, 1::3] = {M}[1::2, ::3] * {N}
{M}[{I}, :] = {N}
a[:, None][{I}, 0, 2:] += {V}[2:]
old = b.copy(); old.reshape(-1)[size:][{I}] = {S}; a += old.reshape(size, -1)
k = {I}; {M}[k:, k:] -= {M}[k:, k, None] * {V}[k:]
k = {I}; {M}[{I}, k] += {M}[{I}, :k] @ {M}[:k, {I}]
{M}[...] = np.minimum({M}, {V}[:, None] + {M}[{I}])
{M} = {M}.T + {V}
{M} = {M} @ {M} + 1
a, b = b, a
old = {M}.copy(); {M}[{I}] += 1; {M}[{I}] -= old[{I}]
{V}[1:] += {V}[:-1]
{V}[:-2] = {V}[2:]
{V}[{I}] = {V}[{I}] * {N} + {S}
{V}[:] = {M} @ {V} + {N}
{V} = {V} * 3 + {V}[::-1]
{V} = np.roll({V}, 1) + {M}.sum(0)
{V} = np.concatenate([{V}[5:], {V}[:5]]) - {S}
{V} = {V}[{V} % size] + np.arange(size)
{V} = {M}[{I}]
{V} = np.zeros_like({V}); u[{I}] = {S}
u, v, w = v, w, u + {V}
m = {V} % 3 == 0; {V}[m] = {V}[m] * {N} + {V}[m]
{M}[{M} % 2 == 1] += {S}
{S} = {S} * 3 + {V}[{I}]
{S} = {V}[: {I}].sum() + {S}
{S} = {M}.max() - {V} @ {V}
s, t = t, s + t
kept.append({S} + 1)
kept.append({V}.copy())
{V} = np.sort({V})
{V}[:] = np.cumsum({M}[:, {I}])
{M}[{P}] = {V}
{M}[{P}, {P}] += {S}
{M}[{P}, 2:] -= {V}[:-2]
{M}[::-1][{I}, {P}] = {N}
{V}[{P}] = {S}
p = {P}; k = {I}; {M}[[k, p]] = {M}[[p, k]]
{M}[:, [{I}, {I}]] = {M}[:, [{I}, 0]] + {N}
{V}[np.argsort({V}, stable=True)[:5]] = {V}[:5] + {N}
np.add.at({M}, np.argsort({V}, stable=True) // 2, {V})
{M}[None][0, {I}, 1] = {S}
{M}.T[1:][{I} - 1, {I}] = {N} * {S} - {V}[-{I}]
{S} = max({S}, {V}[{I}], {M}[{I}, {I}]) - min({S}, {V}[{I}])
{S} = abs({S} - {N}) * {S} + n * {V}[{I}] ** 2
{V}[:3] += np.array([{S}, {N}, {V}[{I}]])
rows.append({V} + {N})
{V}[1:] += (n - 2) * {N} + {N}
[np.add(r[1:], r[:-1], out=r[1:]) for r in (u, {V}, w, {M}[{I}], b[:, 1], v)]
{V} = np.where({V} > {S}, np.roll({V}, {N}), np.flip({M}[{I}])).copy()
""".strip().splitlines()

INTEGER_ONLY = "^", "@", "sum(0)", ".sum()", "% size]"
FLOAT_STATEMENTS = [x for x in STATEMENTS if not any(each in x for each in INTEGER_ONLY)] + [
    "{M}[{I}, {I}] /= np.sqrt(abs({S}) + 0.5 * {N} * {N} + 1)",
    "{V}[{I}] = 0.1 * {N} - {S} / 3",
    "{V}[1:] *= 0.01 * n",
]


def dtype_of(seed):
    return [np.int64, np.float64, np.int64, np.float32][seed // 2 % 4]


def random_source(seed):
    rng, lines = random.Random(seed), []
    statements = STATEMENTS if dtype_of(seed) is np.int64 else FLOAT_STATEMENTS
    fixed = ["4", "n - 4", "size // 3"][seed % 3]
    trips = "size - 5" if seed % 5 == 4 else "6"

    def fill(text, counters):
        def position():
            counter = rng.choice(counters or ["3"])
            forms = [
                "{} % size",
                "({} + 1) % size",
                "size - 1 - {} % size",
                "{0} * {0} % size",
                fixed,
            ]
            return f"({rng.choice(forms).format(counter)})"

        draws = {"M": MATRICES, "V": VECTORS, "S": SCALARS, "N": ["2", "-3", "n", *counters]}
        draws["P"] = ["u.argmax()", "(v.argmin() - size)"]
        first, *pieces = text.split("{")
        for piece in pieces:
            first += (position() if piece[0] == "I" else rng.choice(draws[piece[0]])) + piece[2:]
        return first

    def block(counters, count):
        indent = "    " * (len(counters) + 1)
        for at in range(count):
            if len(counters) < 2 and (rng.random() < 0.25 or (at == 1 and not counters)):
                limits = [trips, "n", *(x.format(c) for c in counters for x in ("{}", "{} % 4, 9"))]
                lines.append(
                    f"{indent}for {(name := 'ij'[len(counters)])} in range({rng.choice(limits)}):"
                )
                block([*counters, name], rng.randint(1, 3))
            else:
                is_rare = counters and rng.random() < 0.08
                condition = f"if {counters[-1]} % 3 == 1: " if is_rare else ""
                lines.append(indent + condition + fill(rng.choice(statements), counters))

    block([], rng.randint(2, 3))
    results = rng.sample([*MATRICES, *VECTORS, *SCALARS], rng.randint(1, 4))
    return "\n".join(
        [
            "def program(a, b, u, v, n):",
            "    size, w, s, t, kept, rows = len(u), u * 2, u[0], v[1], [], [u + 1]",
            *lines,
            f"    return [x + 0 for x in ({', '.join(results)}, np.array(rows), *kept)]",
        ]
    )


def arguments(seed, trips, size=SIZE):
    rng = np.random.default_rng(seed)
    a, b = (rng.integers(-99, 99, (size, size)) for _ in range(2))
    u, v = rng.integers(-99, 99, size), rng.integers(-99, 99, 2 * size)
    if (dtype := dtype_of(seed)) is not np.int64:
        a, b, u, v = (x.astype(dtype) / 97 for x in (a, b, u, v))
    return a, b.T if seed % 3 == 0 else b, u, v[::-2] if seed % 2 else v[:size], trips


def calls(seed):
    """The trips and the size of each. At most one is unlike the first, since that compiles."""
    rng = random.Random(f"calls {seed}")
    sizes = rng.sample([10, 11, 13, 14, 15, 16], 2)
    found = [(7, SIZE), (9, SIZE), (7, sizes[0]), (9, sizes[1])]
    odd = [(7, size) for size in (0, 0, 1, 1, 2, 5, 7, 40)]
    odd += [(trips, SIZE) for trips in (-1, 0, 1, 2, SIZE, 17)]
    if rng.random() < 0.7:
        found.insert(rng.randint(2, 3), rng.choice(odd))
    return found


def outcome(function, arguments):
    """The type of the exception; the results, and then the arguments."""
    try:
        with np.errstate(all="ignore"):
            return None, [*function(*arguments), *arguments]
    except (IndexError, ValueError, ZeroDivisionError) as error:
        return type(error), arguments


def run(source, seed, tally):
    """Returns whether a loop was rolled."""
    namespace = {"np": np}
    exec(source, namespace)
    compiled = counted(tally, fw.jit(program := namespace["program"], strict=True))
    for trips, size in calls(seed):
        note = f"{trips} trips at size {size}"
        refusal, expected = outcome(program, arguments(seed, trips, size))
        error, got = outcome(compiled, arguments(seed, trips, size))
        assert error is refusal, f"{error} where NumPy has {refusal}, in {note}"
        for x, y in zip(got, expected, strict=True):
            np.testing.assert_array_equal(x, y, note, strict=True)
    return "loop" in [op.name for op in fw.trace(program, *arguments(seed, 9)).ops]


def shrink(source, fails):
    """Drop each line, with those inside it, that is not needed for `fails(source)`."""
    lines = source.splitlines()
    for at in reversed(range(2, len(lines) - 1)):
        indent = " " * (len(lines[at]) - len(lines[at].lstrip()))
        stop = next(x for x in range(at + 1, len(lines)) if not lines[x].startswith(indent + " "))
        for replacement in [], [indent + "pass"]:
            if fails("\n".join(shorter := [*lines[:at], *replacement, *lines[stop:]])):
                lines = shorter
                break
    return "\n".join(lines)


def check(seed, tally=None):
    """Returns whether a loop was rolled."""
    try:
        return run(random_source(seed), seed, collections.Counter() if tally is None else tally)
    except Exception as error:
        kind = type(error)

        def fails(source):
            try:
                run(source, seed, collections.Counter())
            except Exception as other:
                return type(other) is kind
            return False

        error.add_note(f"seed {seed}\n{shrink(random_source(seed), fails)}")
        raise


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int)
    options = parser.parse_args()
    tally = collections.Counter(failed=0)
    for seed in range(options.first, options.last + 1):
        tally["programs"] += 1
        try:
            tally["programs, with a loop rolled"] += check(seed, tally)
        except Exception as error:
            tally["failed"] += 1
            print(repr(error)[:300], *error.__notes__, sep="\n", flush=True)
    print(summary(tally))
    return int(tally["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
