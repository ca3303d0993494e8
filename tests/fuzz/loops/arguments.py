"""The calls of a loop program. Each is the lines of Python that make its arguments."""

import numpy as np

from tests.fuzz.differential.values import filled

NUMBERS = ["size", "width", "n", "m", "k", "r", "flag"]
ARRAYS = ["x", "y", "a", "b", "p", "d", "q", "zs", "A", "B", "C"]
PARAMETERS = [*NUMBERS, *ARRAYS, "ints", "reals", "grid", "table"]

ORDINARY = (6, 30), (6, 10), (6, 60)
"""The ranges of `size`, `width` and `n`."""

_FLOATS = ["float64"] * 12 + ["float32"] * 5 + ["float16"]
_INTEGERS = ["int64"] * 9 + ["int32"] * 4 + ["uint8", "int8", "int16", "uint16", "uint32", "uint64"]
_LAYOUTS = ["C"] * 24 + ["strided", "reversed", "F", "transposed"] * 2 + ["read-only"]
_WILD_INTEGERS = [0, -1, -7, 255, 2**31, 2**62, 2**63 - 1, -(2**63), 2**64 + 3, -(10**40)]
_WILD_FLOATS = ["0.0", "-0.0", "math.inf", "-math.inf", "math.nan", "1e308", "5e-324", "-1e19"]
_PARTNERS = {"y": "x", "b": "a", "B": "A"}


def array(shape, dtype, fill, seed, layout="C"):
    """A view with a margin on both sides, where a stray write shows."""
    step = 2 if layout == "strided" else 1
    found = filled(dtype, int(np.prod(shape)) * step + 4, fill, seed)[2:-2:step]
    if layout in ("F", "transposed"):
        found = found.reshape(np.atleast_1d(shape)[::-1]).T
        return found.copy("F") if layout == "F" else found
    found = found.reshape(shape)
    found.flags.writeable = layout != "read-only"
    return found[::-1] if layout == "reversed" else found


def indices(size, order, seed):
    rng = np.random.default_rng(seed)
    found = rng.permutation(size) if order == "distinct" else rng.integers(0, size or 1, size)
    if order == "wild" and size:
        found[::3] -= size
        found[size * 2 // 3] = rng.choice([size, -size - 1])
    return np.sort(found) if order == "sorted" else found


def random_calls(rng, ranges=ORDINARY):
    """Types and layouts change only in the last call, since new ones need new code."""
    style = _style(rng)
    near = ORDINARY[0], ORDINARY[1], ranges[2]
    calls = [_call(rng, style, ranges), _call(rng, style, near)]
    calls.append(_call(rng, style, ranges, is_wild=True))
    odd = list(near)
    for at in rng.sample(range(3), rng.randint(1, 3)):
        odd[at] = rng.choice([(0, 0), (1, 1), (0, 5), (-1, 2) if at == 2 else (2, 3)])
    calls.append(_call(rng, style, odd))
    if rng.random() < 0.2:
        other, changed = _style(rng), rng.sample(sorted(style), 6)
        calls.append(_call(rng, style | {name: other[name] for name in changed}, near))
    else:
        calls.append(_call(rng, style, near))
    return calls


def _style(rng):
    style = {name: rng.choice(_LAYOUTS) for name in ARRAYS}
    style |= {"float": rng.choice(_FLOATS), "int": rng.choice(_INTEGERS)}
    style["second"] = rng.choice(_INTEGERS) if rng.random() < 0.3 else style["int"]
    style["k"] = rng.choice(["{}"] * 12 + ["np.int64({} % 2 ** 63)", "np.uint8({} % 256)"])
    style["r"] = rng.choice(["{}"] * 12 + ["np.float64({})", "np.float32({})"])
    style["overlap"] = rng.choice([None] * 14 + ["same", "same", "reversed", "ahead", "behind"])
    return style


def _call(rng, style, ranges, is_wild=False):
    size, width, trips = (rng.randint(*each) for each in ranges)
    k = rng.choice(_WILD_INTEGERS) if is_wild else rng.randint(-3, 20)
    r = rng.choice(_WILD_FLOATS) if is_wild else round(rng.uniform(-1, 2), 3)

    def made(shape, dtype, layout="C", fill=None):
        fills = ["special", "special", "wide"] if is_wild else ["ordinary", "ordinary", "small"]
        options = dtype, fill or rng.choice(fills), rng.randrange(1000), layout
        return f"array({shape}, {', '.join(map(repr, options))})"

    order = rng.choice(["distinct", "sorted", "any", *["wild"] * 3 * is_wild])
    values = {"size": size, "width": width, "n": trips, "m": rng.randint(2, 9)}
    values |= {"k": style["k"].format(k), "r": style["r"].format(r), "flag": rng.random() < 0.5}
    dtypes = dict.fromkeys("xyAB", style["float"]) | dict.fromkeys("aC", style["int"])
    # With a signed integer, a uint64 makes floats, whose sums have no one order.
    second = style["int" if "uint64" in (style["int"], style["second"]) else "second"]
    dtypes |= {"b": second, "q": "bool", "zs": "complex128"}
    for name, dtype in dtypes.items():
        values[name] = made("(size, width)" if name.isupper() else "size", dtype, style[name])
    for name, partner in _PARTNERS.items():
        if style["overlap"] in ("same", "reversed"):
            values[name] = partner + "[::-1]" * (style["overlap"] == "reversed")
        elif style["overlap"]:
            shape = "(size + 1, width)" if name.isupper() else "size + 1"
            values = {f"{partner}{name}": made(shape, dtypes[partner])} | values
            cuts = ["[:-1]", "[1:]"][:: 1 if style["overlap"] == "ahead" else -1]
            values[partner], values[name] = (f"{partner}{name}{cut}" for cut in cuts)
    values["p"] = f"indices(size, {order!r}, {rng.randrange(1000)})"
    values["d"] = made("size", "float64", style["d"], "small")
    values["ints"] = made("size", "int64") + ".tolist()"
    values["reals"] = made("size", "float64") + ".tolist()"
    values["grid"] = made("(size, 3)", "int64") + ".tolist()"
    values["table"] = f"dict(enumerate({made(8, 'int64')}.tolist()))"
    values |= {"SCALE": rng.choice([0.5, 0.5, -1.25]), "LIMIT": rng.choice([7, 7, 12])}
    values["state.rate"] = rng.choice([0.25, 1.5])
    return {"size": size, "width": width} | values
