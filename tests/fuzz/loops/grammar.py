"""The forms of loop programs, by sort.

A line is a form, and goes on through indented lines, clauses such as `else`, and lines that start
with "& ". "4* " before it is its weight. `<sort>` is a hole. `$i` binds a fresh variable, which
only holes written `<+sort>` can see, as one of the sorts in `BOUND`.

Whatever is done to whole arrays here has one right answer, to the last bit.
"""

import re

BOUND = {"i": "position", "j": "column", "c": "counter", "f": "real", "e": "whole", "r": "row"}

LOCALS = {
    "s": "0 | 1 | k | -3 | n",
    "t": "1 | 7 | k | 2 ** 62",
    "h": "14695981039346656037 | 1 | k | 5381",
    "u": "0.0 | 1.0 | r | -0.0",
    "v": "0.5 | r | -2.25 | 1e300",
    "ok": "True | False",
    "z": "0j | complex(r, 0.5) | 1 - 2j",
    "g": "<dtype>(3) | <dtype>(1) | <dtype>(100)",
    "total": "0 | 0 | False | 0.0",
    "best": "None",
    "pair": "(0, 1.0) | (k, r)",
    "out": "[] | [] | [0] | [0.5, 1.5]",
    "stack": "[1, 2, 3] | [0] * n | list(range(size))",
    "seen": "{} | {0: 1}",
    "w": "np.zeros(size) | x.copy() | np.ones(size, np.float32) | x * 2 | x",
    "view": "x[:] | x[::-1] | y",
    "kept": "[]",
}
"""What each variable may start as. `last` has no start, and so may be unbound."""

SCALARS = """
[int]
6* <intvar>
6* <counter>
5* <position>
2* <column>
6* <whole>
5* <small>
<large>
2* k
n
<length>
8* <intitem>
0.4* LIMIT
0.3* state.hits
0.3* PRIMES[<natural> % 5]
0.3* pair[0]
len(out)
len(seen)
8* <int> <plus> <int>
4* <int> <bitwise> <int>
3* <int> <divide> <divisor>
<int> <divide> <int>
2* <int> <shift> <places>
0.2* <int> >> <int>
<int> ** <power>
0.3* <small> ** (<natural> % 70)
-<int>
~<int>
2* <int> & <mask>
abs(<int>)
2* <extreme>(<int>, <int>)
0.3* <extreme>(<int>, <int>, <int>)
2* <int> if <bool> else <int>
0.5* <int> <logic> <int>
<int> + <bool>
int(<int>)
int(<float>)
0.5* int(<bool>)
round(<float>)
0.2* round(<int>, -1)
0.5* math.floor(<float>)
0.5* math.ceil(<float>)
0.2* math.trunc(<float>)
0.3* math.gcd(<int>, <int>)
0.3* math.isqrt(abs(<int>))
0.3* int(<int>).bit_length()
0.3* pow(int(<int>), <power>, 1000003)
0.3* divmod(<int>, <divisor>)[<natural> % 2]
0.4* gcd(<int>, <divisor>)
0.4* bits(<int>)
0.1* fibonacci(<natural> % 6)
0.4* find(<sequence>, <float>)
0.3* triple(<int>)
0.2* tick()
0.3* LOOKUP[<int> & 15]
0.5* sum(<+int> for $c in range(<few>))
0.3* sum(1 for $e in <wholes> if <+bool>)
2* seen.get(<int> % 5, <small>)
2* table.get(<int> % 9, 0)
[intvar]
3* s
2* t
h
[intitem]
4* a[<index>]
2* b[<index>]
p[<index>]
2* C[<index>, <across>]
3* ints[<index>]
2* grid[<index>][<natural> % 3]
stack[-1]
table[<natural> % 8]
0.3* C[<index>][<across>]
[small]
2* 1
2* 2
3
0
-1
-5
7
31
[large]
127
255
300
-129
2 ** 31
2 ** 32 - 1
2 ** 53 + 1
2 ** 63 - 1
-2 ** 63
2 ** 63
2 ** 64
2 ** 127
10 ** 40
[mask]
1
0xFF
127
0xFFFFFFFF
0.5* MASK
0.5* 2 ** 63 - 1
[divisor]
2
3
-3
-1
10
97
0.5* 1000000007
0.3* 2 ** 61 - 1
m
<natural> + 1
[places]
1
3
7
13
0.5* 33
0.3* 63
0.3* 64
2* <natural> % 70
0.2* m - 3
[power]
4* 2
2* 3
0
0.3* -1
<natural> % 5
[natural]
5* <position>
2* <column>
3* abs(<counter>)
0.5* m
0.2* n
[few]
3* m
3
<natural> % 7
[float]
7* <floatvar>
7* <real>
4* <constant>
2* r
10* <floatitem>
<counter>
<position>
0.3* <edge>
0.4* SCALE
0.3* state.rate
0.1* state.doubled
0.3* WEIGHTS[<natural> % 3]
0.3* pair[1]
total
12* <float> <plus> <float>
3* <float> <plus> <int>
2* <float> / <float>
2* <float> / <divisor>
<int> / <divisor>
0.3* <int> / <int>
<float> <divide> <constant>
0.3* <float> <divide> <float>
<float> ** <power>
0.5* abs(<float>) ** <constant>
0.2* <float> ** <float>
-<float>
abs(<float>)
2* <extreme>(<float>, <float>)
0.5* <extreme>(<float>, <int>)
2* <float> if <bool> else <float>
0.3* <float> <logic> <float>
float(<int>)
float(<float>)
0.3* round(<float>, <power>)
3* <everywhere>(<float>)
<partial>(<float>)
<partial>(abs(<float>) + 0.5)
0.7* <binary>(<float>, <float>)
0.2* math.copysign(<float>, <int>)
0.2* math.ldexp(<float>, <small>)
0.3* np.sqrt(<float>)
0.2* np.abs(<float>)
0.2* np.floor(<float>)
0.5* clamp(<float>)
0.3* clamp(<float>, high=<float>)
0.3* blend(<float>)
0.3* blend(<float>, share=<constant>, second=<float>)
0.2* triple(<float>)
0.2* state.add(<float>)
0.5* sum(<+float> for $c in range(<few>))
0.3* sum(<+float> for $f in <floats>)
0.3* <extreme>(<+float> for $i in range(<length>))
0.3* <extreme>(reals)
z.real * <float> + z.imag
abs(<complex>)
[floatvar]
3* u
2* v
[floatitem]
5* x[<index>]
3* y[<index>]
3* A[<index>, <across>]
B[<index>, <across>]
0.5* A[<index>][<across>]
3* reals[<index>]
w[<index>]
view[<natural> % len(view)]
6* <row>[<across>]
[constant]
0.5
2.0
0.1
-1.5
1.0
3.25
1e-3
[edge]
0.0
-0.0
math.inf
-math.inf
math.nan
1e308
5e-324
math.pi
2.0 ** 63
[everywhere]
2* math.sin
2* math.cos
2* math.tanh
math.atan
math.fabs
0.5* math.erf
0.5* math.asinh
0.5* math.cbrt
[partial]
4* math.sqrt
3* math.log
3* math.exp
math.log2
math.log10
math.log1p
math.expm1
math.tan
0.5* math.acos
0.5* math.cosh
0.3* math.lgamma
[binary]
math.atan2
math.hypot
math.fmod
math.pow
[complex]
5* z
2* zs[<index>]
0.25 + 0.5j
1j
2* complex(<float>, <float>)
4* z <plus> <complex>
2* <complex> <plus> <float>
<complex> / <complex>
0.5* <complex> ** 2
0.5* <complex>.conjugate()
0.5* -<complex>
[scalar]
5* g
4* <dtype>(<natural> % 100)
2* <intitem>
2* <floatitem>
q[<index>]
5* g <plus> <scalar>
4* <scalar> <plus> <small>
<scalar> <plus> <large>
2* <scalar> <plus> <int>
2* <scalar> <plus> <float>
<scalar> + <bool>
<scalar> / <scalar>
2* <scalar> <divide> <scalar>
<scalar> <bitwise> <scalar>
<scalar> <shift> <places>
<scalar> ** <power>
-<scalar>
abs(<scalar>)
<extreme>(<scalar>, <scalar>)
<dtype>(int(<int>))
np.float32(<float>)
[dtype]
np.int8
np.uint8
np.int16
np.uint16
2* np.int32
np.uint32
2* np.int64
np.uint64
0.5* np.float16
2* np.float32
2* np.float64
0.5* np.bool_
[bool]
2* ok
flag
3* q[<index>]
4* <natural> % <divisor> == 0
2* <rare>
6* <int> <compare> <int>
6* <float> <compare> <float>
<int> <compare> <float>
g <compare> <int>
g <compare> <scalar>
<int> <compare> <int> <compare> <int>
<constant> < <float> <= <float>
2* <int> & 1
3* <bool> <logic> <bool>
not <bool>
0.5* <bool> <bitwise> <bool>
0.3* not <float>
0.3* bool(<int>)
0.3* math.isnan(<float>)
0.3* math.isfinite(<float>)
0.3* <int> in (1, 2, 7)
z == <complex>
2* <int> % 5 in seen
<int> not in ints
0.2* any(<+bool> for $i in range(<length>))
0.2* all(<+bool> for $c in range(<few>))
[rare]
3* <natural> == 7
2* <natural> % 11 == 5
2* <natural> == k
<natural> > 9
<floatvar> > 50
<intvar> % 13 == 5
<floatitem> > 1.5
[value]
3* <int>
3* <float>
<bool>
g <plus> <scalar>
[index]
14* <position>
2* <position> - 1
-1 - <position>
0.5* <position> + 1
3* <counter> % <length>
0.7* <counter>
(<position> + <small>) % <length>
0.7* <intvar> % <length>
3* p[<position>]
0.4* 0
0.4* -1
0.1* k
[across]
12* <column>
2* <column> - 1
0.3* <column> + 1
2* <natural> % width
0.5* 0
0.5* -1
[length]
size
3* len(x)
x.shape[0]
2* len(a)
0.5* a.size
2* A.shape[0]
2* len(ints)
len(reals)
[floats]
3* x
y
x[1:]
y[::-1]
3* reals
A[:, 0]
[wholes]
3* a
b[::2]
3* ints
p
[sequence]
x
a
ints
reals
[extreme]
min
max
[plus]
3* +
2* -
3* *
[divide]
//
%
[bitwise]
&
|
2* ^
[shift]
<<
>>
[compare]
3* <
3* >
<=
>=
==
!=
[logic]
and
or
"""

STATEMENTS = """
[function]
14* <loop>
2* <loop>
& <simple>
<simple>
& <loop>
<loop>
& <loop>
2* try:
    <loop>
except <caught>:
    <handler>
0.5* try:
    <loop>
except Exception as error:
    log(str(error))
finally:
    <simple>
0.7* def inner($f, $c=2):
    if <+bool>:
        return <+float>
    return <+float>
& for $i in range(<length>):
    <floatvar> += inner(<+float>)
    <+body>
0.5* def bump($c):
    nonlocal s
    s += <+int>
& for $i in range(<length>):
    bump(<+int>)
    <+body>
0.5* global COUNT
& for $c in range(n):
    COUNT += <+int>
    <+body>
0.7* out = [<+value> for $i in range(<length>)]
0.4* out = [<+value> for $e in <wholes> if <+bool>]
0.3* out = [[<+value> for $c in range(m)] for _ in range(n)]
0.5* total = sum(<+value> for $i in range(<length>))
[caught]
3* Exception
(IndexError, ArithmeticError)
(ValueError, ZeroDivisionError)
[handler]
2* s = -s
log(<intvar>, <floatvar>)
return <results>
[loop]
12* <header>:
    <+body>
1.5* <header>:
    <+body>
    if <+rare>:
        break
else:
    <simple>
1.5* $c = 0
& while $c < n:
    $c += 1
    <+body>
$c = n
& while $c > 0 and <+bool>:
    <+body>
    $c -= <step>
0.7* $c = 0
& while True:
    $c += 1
    if $c > n or <+rare>:
        break
    <+body>
0.5* $i = 0
& while $i < <length> - 1:
    $i += 1
    <+body>
else:
    <simple>
0.4* $c = abs(k) % 50 + 2
& while $c != 1:
    $c = 3 * $c + 1 if $c % 2 else $c // 2
    <+body>
0.4* $f = float(n)
& while $f > 0.01:
    $f *= 0.75
    <+body>
2* while stack:
    $e = stack.pop()
    <+body>
for last in range(<bound>):
    <body>
[header]
10* for $i in range(<length>)
3* for $i in range(1, <length> - 1)
2* for $i in range(<length> - 1, -1, -1)
for $i in range(m % 3, <length>, <step>)
for $i in reversed(range(<length>))
6* for $i in range(<position>)
4* for $i in range(<position> + 1, <length>)
4* for $i in range(p[<position> - 1], p[<position>])
8* for $c in range(n)
2* for $c in range(<bound>, <bound>)
2* for $c in range(<bound>, <bound>, <stride>)
for $c in range(n, -n, -3)
0.5* for $c in range(k, k + n)
0.3* for $c in range(2 ** 63 - 9, 2 ** 63 - 9 + n)
4* for $c in range(<natural> % 7)
4* for $j in range(A.shape[1])
4* for $f in <floats>
3* for $e in <wholes>
4* for $r in A
8* for $f in <row>
2* for $i, $r in enumerate(B)
2* for $f, $e in zip(<floats>, <wholes>)
2* for $i, $f in enumerate(<floats>)
for $c, $e in enumerate(<wholes>, <small>)
for $i, ($f, $e) in enumerate(zip(<floats>, <wholes>))
for $c, $f in zip(range(n), <floats>)
for $f in reversed(<floats>)
3* for $i, $j in np.ndindex(A.shape)
0.5* for $i, $c in np.ndindex(size, 2)
3* for $c, $e in table.items()
0.2* for $f in WEIGHTS
[bound]
5* n
2* 0
<small>
-n
n // 2
2* <counter> % 9
2* <position>
2* <intitem> % 20
[step]
1
2
3
[stride]
2
3
-1
-2
m
m - 4
[statement]
20* <simple>
4* <loop>
4* if <bool>:
    <body>
3* if <bool>:
    <simple>
else:
    <simple>
if <bool>:
    <simple>
elif <bool>:
    <simple>
else:
    <simple>
2* if <bool>:
    <simple>
    <jump>
4* if <rare>:
    <exit>
0.4* assert not <rare>, <int>
0.3* try:
    <simple>
except (ArithmeticError, IndexError, ValueError):
    <simple>
5* $f = <float>
& if best is None or $f < best:
    best = $f
3* if <bool>:
    last = <value>
2* if out and <bool>:
    total += out.pop()
2* if len(stack) < 40 and <bool>:
    stack.append(<int>)
[jump]
break
2* continue
[exit]
3* break
continue
2* return <value>
return <results>
4* log(<value>)
log(<intvar>, <floatvar>)
log(<sequence>)
raise ValueError("stopped")
0.5* raise KeyError(<int>)
0.5* raise RuntimeError(f"at {<int>}")
[simple]
5* <intvar> = <int>
5* <intvar> <plus>= <int>
<intvar> <bitwise>= <int>
0.5* <intvar> <divide>= <divisor>
0.5* <intvar> <shift>= <places>
<intvar> = (<intvar> * <int> + <int>) % <divisor>
0.5* s, t = t, s + t
0.5* s, t = divmod(<int>, <divisor>)
0.4* s, t = ordered(<int>, <int>)
2* h = (h * 6364136223846793005 + 1442695040888963407) & MASK
2* h = ((h ^ int(<int>)) * 1099511628211) % 2 ** 64
2* h = (h * 31 + <int>) % 1000000007
h = (h * h + <int>) % (2 ** 61 - 1)
h = (h * 0x2360ED051FC65DA44385DF649FCCF645 + 1) & (2 ** 128 - 1)
2* h ^= h << 13 & MASK; h ^= h >> 7
h = (h >> 1) ^ (0xEDB88320 if h & 1 else 0)
h = h * <small> + <int>
5* <floatvar> = <float>
7* <floatvar> <plus>= <float>
0.5* <floatvar> /= <float>
u, v = <float>, <float>
0.3* u, v = polar(<float>, <float>)
0.3* u, v = divmod(<float>, <constant>)
0.3* u = v = <float>
0.3* s, (u, v) = <int>, (v, u)
4* ok = <bool>
6* z = <complex>
3* z = z * z + <complex>
2* zs[<index>] = <complex>
10* g = <scalar>
6* g <plus>= <value>
7* total += <value>
2* total = <value>
3* last = <value>
3* pair = (<int>, <float>)
2* s, u = pair
6* <floatitem> = <float>
4* <floatitem> <plus>= <float>
4* <intitem> = <int>
3* <intitem> <plus>= <small>
<intitem> <bitwise>= <int>
0.5* <floatitem> = <int>
0.5* a[<index>] = float(<float>)
<floatitem>, <floatitem> = <float>, <floatitem>
2* q[<index>] = <bool>
swap(<sequence>, <index>, <index>)
0.7* s += spread(<sequence>, <index>, <small>)
0.5* total = checked(<sequence>, <index>)
8* out.append(<value>)
out.append((<int>, <float>))
out.append([<+value> for $c in range(<few>)])
0.5* out += [<value>]
2* stack[<natural> % len(stack)] = <int>
3* grid[<index>].append(<int>)
0.5* grid[<index>] = grid[<index>]
ints.append(ints.pop(0))
4* seen[<int> % 5] = <value>
4* $c = <int> % 5; seen[$c] = seen.get($c, 0) + 1
0.3* state.hits += 1
0.3* state.total = <float>
0.3* tick(step=<small>)
1.5* <floatvar> += <outlined>
120* <whole_arrays>
"""

ARRAYS = """
[whole_arrays]
4* <target>[:] = <vector>
4* <target> <plus>= <vector>
3* w = <vector>
2* <target>[1:] <plus>= <source>[:-1]
<target>[:-2] = <source>[2:]
2* <target>[1:-1] = <constant> * (<source>[2:] + <source>[:-2])
3* $i = <position>; <target>[:$i] <plus>= <vector>[:$i]
2* $i = <position>; <target>[$i:] = <source>[$i:] * <float>
$i = <position>; <target>[$i:$i + 3] = <source>[:3]
0.5* <target>[<bound>:<bound>] = <source>[<bound>:<bound>]
<target>[<bound>:<bound>:<stride>] += <float>
2* <target>[<selection>] = <float>
chosen = <selection>; <target>[chosen] = <source>[chosen] * <constant>
0.5* <target>[p] = <vector>.copy()
0.5* np.add(<vector>, <float>, <target>)
2* a[:] = <integers>
2* a <plus>= <integers>
a[1:] ^= b[:-1]
2* x, y = y, x
w, x = x, w
A, B = B, A
3* view = <source>[<natural> % 4:]
2* view = A[<index>]
3* view <plus>= <float>
2* view[0] = <float>
3* kept.append(<vector>)
2* kept.append(<source>[:<natural>].copy())
2* kept.append(view)
2* A[<index>] <plus>= B[<index>] * <float>
2* A[:, <across>] = <vector>
A[<index>, :] = <float>
A[1:-1, 1:-1] += <constant> * (B[2:, 1:-1] - A[1:-1, :-2])
$i = <position>; A[$i + 1:] -= A[$i + 1:, :1] * A[$i]
A <plus>= <vector>[:, None]
0.3* A += <vector>
A = B * <constant> + A[<index>]
0.5* A[[0, <index>]] = A[[<index>, 0]]
5* <row>[1:] += <row>[:-1] * <constant>
4* total += <reduced>
2* <floatvar> = <floatvar> * 0.5 + <reduced>
2* <target>[<index>] = <reduced>
2* ok = (<selection>).any()
[target]
3* x
2* y
2* w
[source]
3* x
2* y
2* w
[vector]
8* <source>
d * 2
<source>[::-1]
<source>.copy()
A[:, <across>]
0.5* np.zeros(size)
0.5* np.zeros_like(<source>)
0.3* np.full(size, r)
0.3* np.arange(size) * 0.5
5* <vector> <plus> <vector>
5* <vector> <plus> <float>
<vector> / <divisor>
<vector> + <integers>
2* np.where(<selection>, <vector>, <float>)
np.abs(<vector>)
0.5* np.sqrt(<vector>)
-<vector>
0.3* np.roll(<vector>, <small>)
[integers]
4* a
3* b
b[::-1]
C[:, <across>]
0.5* a[p]
3* <integers> <plus> <integers>
2* <integers> <plus> int(<int>)
<integers> <divide> <divisor>
np.maximum(<integers>, <integers>)
[selection]
3* <source> <compare> <float>
<source> <compare> <source>
a % 3 == 0
q
[reduced]
2* <integers>.sum()
2* a[:<natural>].sum()
<integers>.max()
0.5* a[<natural>:].min()
a @ b
np.dot(a[:<position>], a[:<position>])
0.5* <integers>.argmax()
C[<index>].sum()
2* d[<natural>:].sum() + 0.0
2* d @ d[::-1] + 0.0
np.max(d * <small>) + 0.0
np.abs(<vector>).max()
np.sum(<selection>)
"""

SWEEPS = """
[line]
5* for $i in range(1, size - 1):
    <+lanes>
4* for $i in range(1, size - 1):
    <+lanes>
    <+hazard>
2* for $i in range(1, size - 1):
    <+hazard>
    <+lanes>
for $i in range(size - 2, 0, -<step>):
    <+lanes>
for $i, $f in enumerate(x[:-1]):
    y[$i] = $f * <+lane>
for $i in range(1, size - 1):
    $c, $f = 0, <+lane>
    while $c < 3 and abs($f) < 2:
        $c, $f = $c + 1, $f * $f + r
    a[$i] = $c
[lanes]
8* y[<position>] = <lane>
3* x[<position>] <plus>= <lane>
3* b[<position>] = <intlane>
2* $f = <lane>; y[<position>] = $f * $f; x[<position>] = $f
3* if <lane> > <lane>:
    y[<position>] = <lane>
else:
    b[<position>] = <intlane>
2* y[<position> <neighbour>] = y[<position>] * 0.5 + <lane>
y[p[<position>]] <plus>= <lane>
b[a[<position>] % 16] += 1
y[<position> // 2] = <lane>
y[size - 1 - <position>] = y[<position>] + <lane>
y[<position> - size // 2] = y[<position>] + 1
y[0] = <lane>
2* u += <lane>
2* s += int(<intlane>)
total += <intlane>
u = <extreme>(u, <lane>)
last = <lane>; y[<position>] = last
y[<position>] = v; v = <lane>
if <lane> > 1:
    last = <position>
if <lane> > 0:
    y[s % size] = <lane>
    s += 1
[hazard]
2* if <position> == size // 2 + m:
    <exit>
y[<position>] += 1 / (<position> - size // 3)
y[<position>] = math.sqrt(size * 0.7 - <position>)
b[<position>] = <position> * 2 ** 63 // (size - 9)
y[<position>] = x[<position> + m]
y[<position>] = x[2 * <position>]
assert x[<position>] < 3.5
4* <lanes>
[lane]
6* x[<position>]
2* x[<position> <neighbour>]
2* y[<position>]
0.5* y[<position> <neighbour>]
0.5* x[p[<position>]]
a[<position>]
<position>
r
<constant>
8* <lane> <plus> <lane>
<lane> / <constant>
0.5* <lane> / <lane>
<extreme>(<lane>, <lane>)
<lane> if <lane> > 0 else <lane>
math.sqrt(abs(<lane>))
<everywhere>(<lane>)
0.5* blend(<lane>, <lane>)
[intlane]
4* a[<position>]
b[<position> <neighbour>]
<position> % 100
2* <intlane> <plus> <intlane>
2* <intlane> <bitwise> <intlane>
<intlane> <divide> <divisor>
(int(<intlane>) * 2654435761 >> 7) & 127
[neighbour]
+ 1
- 1
[steps]
3* for _ in range(n):
    for $i in range(1, size - 1):
        y[$i] = <constant> * (x[$i - 1] + x[$i + 1]) - <+lane>
    x, y = y, x
2* for _ in range(n):
    for $i in range(1, size - 1):
        <+lanes>
    for $i in range(1, size - 1):
        x[$i] = 0.5 * (y[$i - 1] + y[$i + 1])
for $c in range(n):
    for $i in range(1 + $c % 2, size - 1, 2):
        x[$i] = 0.5 * (x[$i - 1] + x[$i + 1])
    <+pause>
[plane]
5* for $i in range(1, size - 1):
    for $j in range(1, width - 1):
        <+cells>
2* for $j in range(1, width - 1):
    for $i in range(1, size - 1):
        <+cells>
2* for $i in range(1, size - 1):
    for $j in range(1, width - 1):
        <+cells>
    <+hazard>
for $i in range(size - 1):
    for $j in range(min($i, width - 1)):
        <+cells>
for $i, $j in np.ndindex(size - 1, width - 1):
    <+cells>
2* for $i in range(size - 1):
    u = 0.0
    for $j in range(width - 1):
        u += <+cell>
    y[$i] = u
[cells]
6* B[<position>, <column>] = <cell>
2* A[<position>, <column>] = <cell>
B[<position> <neighbour>, <column>] += <cell>
B[<column> % size, <position> % width] = <cell>
y[<position>] += <cell>
B[0, <column>] += <cell>
C[<position>, <column>] = max(C[<position> - 1, <column>], C[<position>, <column> - 1]) ^ 1
B[<position>, <column>] = <cell> + 1 / (<position> * width + <column> - size * width // 2 - m)
[cell]
3* A[<position>, <column>]
2* A[<position> <neighbour>, <column>]
2* A[<position>, <column> <neighbour>]
A[<position> <neighbour>, <column> <neighbour>]
B[<position>, <column>]
x[<position>]
5* <cell> <plus> <cell>
2* <constant> * <cell>
<extreme>(<cell>, <cell>)
[slices]
3* for $c in range(n):
    <+sweep>
3* for $c in range(n):
    <+sweep>
    <+sweep>
2* for $c in range(n):
    <+sweep>
    <+pause>
[sweep]
3* x[1:-1] = <constant> * (x[2:] + x[:-2]) - x[1:-1] * r
3* y[1:-1] = 0.25 * (x[2:] + x[:-2]) + 0.5 * x[1:-1]; x, y = y, x
2* y[:-1] += r * (x[1:] - x[:-1]); x[1:] += r * (y[1:] - y[:-1])
2* x <plus>= y * <constant>
x = x * 0.5 + y
x[m:] = x[:-m] + <counter>
x[<counter>:] -= y[<counter>:]
x += y[::-1]
x[0] = x[-2]; x[-1] = x[1]
y[:] = x - x[size // 2]
a[1:] += a[:-1] >> 1
a += 1; total += a.sum()
[planes]
3* for $c in range(n):
    <+stencil>
2* for $c in range(n):
    <+stencil>
    <+stencil>
for $c in range(n):
    <+stencil>
    <+pause>
[stencil]
3* B[1:-1, 1:-1] = 0.25 * (A[2:, 1:-1] + A[:-2, 1:-1] + A[1:-1, 2:] + A[1:-1, :-2]); A, B = B, A
2* A[1:-1, 1:-1] += r * (A[2:, 2:] - A[:-2, :-2])
2* B[1:] -= r * (A[1:] - A[:-1]); A[:, :-1] -= r * (B[:, 1:] - B[:, :-1])
A <plus>= B * <constant>
A[0] = A[-2]
A[:, <counter>] = x
A += B[size // 2]
[pause]
2* if <counter> == m:
    <exit>
u += 1 / (<counter> - m)
u += x[size // 3]
y[<counter> * (size // 6)] = 1
"""

_START = re.compile(r"\n(?! |& |else:|elif |except |finally:)")


def _table(text):
    table = {}
    for form in _START.split(text.strip()):
        if title := re.fullmatch(r"\[(\w+)\]", form):
            forms = table[title[1]] = []
        elif form:
            weight, form = re.fullmatch(r"(?:([\d.]+)\* )?(.*)", form, re.DOTALL).groups()
            forms.append((form.replace("\n& ", "\n"), float(weight or 1)))
    return table


FORMS = _table(SCALARS + STATEMENTS + ARRAYS + SWEEPS)
OPERATORS = {"plus", "divide", "bitwise", "shift", "compare", "logic", "neighbour"}
