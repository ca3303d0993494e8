"""The forms that programs are made of.

`<sort>` is a hole for a form of that sort, and `#` is a number of the form's own. A form that is
only a hole gives weight to that sort. The first form of a sort is the one that shrinking ends at.

Every function has the arrays `a`, `b` and `c` and the integers `i` and `j`. `u` may be unbound,
and `m` may hold an object with a finalizer. All arithmetic is exact. `i` is below 4 and the
elements of the arguments are from 0 to 16, except in the calls that are meant to fail checks.

No line starts by reading `u`. Once CPython 3.11 has joined two instructions, it blames the line
before for an unbound variable.
"""


def _lines(text):
    return [line.strip() for line in text.strip().splitlines()]


def _paragraphs(text):
    return text.strip().split("\n\n")


FUNCTIONS = {
    "helper": "def helper(a, b, i, model):",
    "source": "def source(a, b, i, model):",
    "produce": "def produce(a, b, i, model):",
    "Base.update": "def update(self, a, b, i, model):",
    "Model.update": "def update(self, a, b, i, model):",
    "program": "def program(a, b, i, model):",
}
"""Each may call only those before it."""

CALLED_AS = {
    "helper": "helper(",
    "source": "source(",
    "produce": "produce(",
    "Base.update": "super().update(",
    "Model.update": "model.update(",
}
GENERATORS = ("source", "produce")

FORMS = {
    "name": ["a", "b", "c"],
    "owner": ["model", "self", "self"],
    # Few, so that most kernels come from the disk cache.
    "stretch": _lines("""
        ((<name> * 3 + 1) % 17 - (a & 3))
        ((<name> * 3 + 1) % 17 - (a & 3))
        ((<name> * 3 + b) % 17 - (b & 3))
        ((<array> * 3 + 1) % 17 - (a & 3))
        ((np.maximum(<name> * 3 - <number>, b) + 1) % 17)
        blend(<array>, b)
    """),
    "array": ["a", *["<name>"] * 5, *["<stretch>"] * 2, *["<odd array>"] * 4, "<call>"],
    "odd array": _lines("""
        tap("e#", <array>)
        tap("e#", <stretch>)
        tap("e#", <array>, <number>, key=<stretch>)
        tap(*["e#", <array>], *ticks("f#", 1), **{"key": <number>})
        note("e#", <array>)
        note(value=<array>, tag=tap("e#", "f#"))
        relay("e#", <array>)
        blend(*tap("e#", (<array>, b)), shift=<number>)
        blend(*ticks("e#", 1), <stretch>, <number>)
        {<number> % 2: <stretch> for _ in ticks("e#", 2)}.popitem()[1]
        blend(y=<array>, x=<array>, **tap("e#", {}))
        tap("e#", blend)(<array>, <array>)
        tap("e#", <array>).clip(0, <number>)
        rng.integers(0, 17, len(a))
        np.random.randint(0, 17, a.shape)
        (<array> if <test> else <array>)
        (c := <array>)
        (a + (a := <stretch>))
        (<name> + tap("e#", np.add(a, 1, out=a)))
        [<array>, <array>][<number> % 2]
        {tap("e#", 0): <array>, tap("f#", 1): <array>}[i % 2]
        (lambda x, y=<number>: x + y + <array>)(<array>)
        sum(<stretch> for _ in range(2))
        sum([<stretch> + k for k in ticks("e#", 2) if <test>], a)
        np.where(<array> > 8, <array>, <number>)
        (<array> * 0.5 + b).astype(np.int64)
        <name>[::-1]
        <name>[tap("e#", slice(None))]
        <name>[b * (i * 40)]
        <owner>.m
        self.__hidden
        field
        table["v"]
        (0, u)[1]
    """),
    "call": _lines("""
        blend(a, b)
        helper(<array>, b, <number>, model)
        helper(a, i=i, b=<array>, model=model)
        model.update(<array>, b, i, model)
        super().update(<array>, b, i, model)
        next(produce(<array>, b, i, model), a)
        sum(produce(a, b, i, model), <array>)
        sum(source(a, b, i, model), <array>)
    """),
    "number": ["1", "2", "i", "i", "j", "j", *["<odd number>"] * 6],
    "odd number": _lines("""
        tap("e#", <number>)
        note("e#", <number>)
        stream.write("e#")
        stream.write(f"e# {<plain>} {tap('f#', j):>{note('g#', 3)}} {c[1]}")
        rng.integers(4)
        int(rng.integers(4))
        (<number> + <number>)
        (<number> - <number>)
        (<number> and <number>)
        (<number> or <number>)
        (<number> if <test> else <number>)
        (j := <number>)
        (j + (j := <number>))
        (<stretch>.sum() % 5)
        int(<array>[0] % 5)
        (max(<stretch>.max(), <number>) % 5)
        int(math.sqrt(<stretch>.max() % 9))
        (<name>[i * 700] % 5)
        (<stretch>[<number>] % 5)
        (12 // (9 - i))
        len([tap("e#", k) for k in range(i % 3)])
        len({k: <number> for k in ticks("e#", 2)})
        Mortal("e#", <number>).n
        table[i]
        table["n"]
        len(history)
        count
        (count + recount("e#"))
        <owner>.t
        <owner>.level
        <owner>[<number>]
    """),
    "plain": ["i", "j", "count", "model.t", "model.level", "a.sum()", "(a * 3 + b).max()"],
    "test": _lines("""
        i > 1
        j % 2
        <number> > 1
        <stretch>.sum() % 2
        <stretch>.sum() % 3 == 0
        <name>[0] > 8
        (<array> > 15).any()
        tap("e#", <test>)
        Flag("e#", <test>)
        (not <test>)
        (<test> and <test>)
        (<test> or <test>)
        (<test> and <test> or <test>)
        <number> < <number> <= <number>
        0 <= <stretch>.max() > <number>
        any(<test> for _ in ticks("e#", 2))
        <number> in ticks("e#", 3)
        <name> is <array>
    """),
    "statement": [
        "pass",
        *["<work>"] * 8,
        *["<effect>"] * 4,
        *["<store>"] * 5,
        *["<write>"] * 3,
        *["<compound>"] * 7,
        *["<variable>"] * 2,
        *["<check>"] * 2,
        *["<exit>"] * 2,
        *["<yield>"] * 5,
        "c = <call>",
        "c = <stretch> + super().update(<array>, b, i, model)",
        "self.__hidden = <stretch> + self.__hidden",
        "<consumer>",
    ],
    "work": _lines("""
        <name> = <stretch>
        <name> = <stretch>
        <name> = <stretch>
        <name> = <stretch> + <odd array>
        <name> = <odd array> + <stretch>
        <name> = <array>
        a, b = <stretch>, <array>
        a, b = b, a
        j = <number>
        j += <number>
        c: tap("e#", int) = <stretch>
    """),
    "effect": _lines("""
        stream.write("e#")
        tap("e#", <name>)
        tap("e#", <array>, <number>)
        tap("e#", a, b, c, i, j)
        note("e#", <number>)
        print("e#", <number>, file=stream)
        <odd number>
        <test>
    """),
    "store": _lines("""
        <owner>.t += 1
        <owner>.t = <number>
        <owner>.m = <stretch>
        <owner>.m += <stretch>
        <owner>.level += <number>
        <owner>[<number>] += <number>
        self.__hidden = <stretch>
        tap("e#", <owner>).t += <number>
        tap("e#", <owner>).m = c = table[tap("f#", "v")] = <stretch>
        count += <number>
        count += recount("e#")
        field = <stretch>
        history.append(<number>)
        history.append(<stretch>)
        history[<number> % 2] = <number>
        table["n"] += <number>
        table[tap("e#", "n")] += <number>
        table["v"] = <array>
        table["w"] = table.pop("w", 0) + 1
        j, history[j % 2] = <number>, <number>
        c, (<owner>.t, tap("e#", table)["n"]) = <stretch>, ticks("f#", 2 + i // 9)
        j, *history[2:], <owner>.level = <number>, <stretch>, <number>
        del history[2:], tap("e#", history)[tap("f#", 5) :]
    """),
    "write": _lines("""
        <name> += <stretch>
        <name> += <odd array>
        <name>[:] = <stretch>
        <name>[1:] = <stretch>[:-1]
        <name>[::2] += <number>
        <name>[<number>] = <number>
        <name>[i * 700] += 1
        <name>[<array> > 8] = <number>
        <name>[b * (i * 40)] = 1
        tap("e#", <name>)[tap("f#", slice(2, None))] += <number>
        np.add(<stretch>, <array>, out=<name>)
        field[:] = <stretch>
    """)
    + _paragraphs("""
v# = <name>[1:]
<effect>
v# += <stretch>[1:]

c = <name>
<effect>
c -= <stretch>
"""),
    "variable": _lines("""
        u = <stretch>
        u = <stretch>
        m = Mortal("e#", <stretch>)
        m = Mortal("e#", 0)
        m = None
        tap("e#", locals())
        tap("e#", sorted(locals()))
    """)
    + _paragraphs("""
if <test>:
    u = <stretch>
<work>
c = <stretch> + u

u = <stretch>
<block>
del u

u = <stretch>
if <test>:
    del u
tap("e#", <stretch>, u)

m = Mortal("e#", 0)
<block>
del m
<effect>

c = watch(<stretch>)
<work>
c = <stretch>
<effect>
"""),
    "check": _lines("""
        assert <name>.max() < 1000
        assert (<stretch> + b < 1000).all(), tap("e#", "too large")
        assert <test>, f"j is {j}"
        c = <stretch> + <name>[: (9 - i) * 1000]
    """)
    + _paragraphs("""
if (<name> < -100).any():
    raise ValueError(f"as low as {a.min()}")

if <stretch>.sum() % 4 == 0:
    raise ValueError(<number>)
"""),
    "exit": _paragraphs("""
if <test>:
    return <array>

if <test>:
    <block>
    return <stretch>

if <test>:
    break

if <test>:
    <block>
    break

if <test>:
    continue

if <test>:
    <block>
    continue
"""),
    "yield": _lines("""
        yield <stretch>
        yield <array>
        j = (yield <stretch>) or <number>
        c = <stretch> + ((yield <array>) or 0) + <number>
        c = yield from source(<array>, b, i, model)
        yield from (<stretch> for _ in ticks("e#", 2))
    """),
    "consumer": _paragraphs("""
for c in produce(<array>, b, i, model):
    <loop>

for c in source(<array>, b, i, model):
    <loop>

g# = produce(a, b, i, model)
<effect>
c = next(g#, a)
<block>
with contextlib.suppress(StopIteration):
    c = g#.send(<number>)
g#.close()

g# = produce(a, b, i, model)
c = next(g#, a)
with contextlib.suppress(StopIteration, ValueError):
    c = g#.throw(ValueError("e#"))

g# = (<stretch> + k for k in tap("e#", range(2)))
<block>
c = sum(g#)
"""),
    "iterable": _lines("""
        range(2)
        range(3)
        range(i % 4)
        range(<number> % 3)
        tap("e#", range(2))
        ticks("e#", 2)
        (<number>, <number>)
        <stretch>[:2] % 3
    """),
    "manager": _lines("""
        Scope("e#")
        Scope("e#") as j
        Scope("e#", swallows=True)
        Scope("e#", <test>) as <owner>.t, stage("f#")
        stage("e#") as j
        contextlib.suppress(Fault, IndexError)
        np.errstate(all="ignore")
    """),
    "errors": ["Fault", "Exception", "Exception", "(IndexError, ValueError, NameError)"],
    "compound": _paragraphs("""
if <test>:
    <block>

if <test>:
    <block>
elif <test>:
    <block>
else:
    <block>

for j in <iterable>:
    <loop>

for _ in range(3):
    <work>
    <loop>

for <owner>.level in <iterable>:
    <loop>
else:
    <block>

w# = 0
while (w# := w# + 1) < 3 and <test>:
    <loop>
else:
    <block>

w# = 0
while (w# := w# + 1) < 3 and <test>:
    <loop>

w# = 0
while True:
    <work>
    w# += 1
    if w# > 2 or <test>:
        break
    <loop>

try:
    <work>
    <block>
    <work>
except <errors>:
    tap("e#", a, b, c, j)
    <block>

try:
    <block>
    <check>
    <work>
except <errors> as error:
    c = tap("e#", <stretch>, error, c)
else:
    <block>
finally:
    <block>

try:
    <block>
    <work>
finally:
    tap("e#", a, c, j)

try:
    <block>
except tap("e#", <errors>) as error:
    <block>
    raise KeyError(<number>) from error

try:
    <block>
except <errors>:
    <work>
    raise

with <manager>:
    <block>

with <manager>:
    <work>
    <block>
    <work>

match <number>:
    case 0 | 1:
        <block>
    case j if <test>:
        <block>
    case _:
        <work>

match <owner>, <stretch>:
    case State(level=1), c:
        <block>
    case State(t=j), _ if <test>:
        <block>

def inner#(b, i=<number>):
    nonlocal a, c, j
    <nested>
    return <stretch>
<work>
b = <stretch> + inner#(<array>) + c

later# = lambda: <stretch> + j
<block>
c = tap("e#", later#)()
"""),
}
