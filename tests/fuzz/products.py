"""Random matmuls and attention, with random layouts, prologues and epilogues.

python -m tests.fuzz.products FIRST LAST    one line for each failure among these seeds

The operands of a matmul are small integers, so every order of summation gives the same bits.
Each function is called three times, at different sizes.
"""

import argparse
import collections
import faulthandler

import ml_dtypes
import numpy as np

import fusewright as fw
from tests.fuzz.tally import counted, summary

SIZES = [
    0,
    1,
    1,
    2,
    3,
    4,
    5,
    7,
    8,
    9,
    16,
    17,
    24,
    31,
    33,
    48,
    64,
    67,
    129,
    200,
    263,
    530,
    1031,
    2500,
]
DTYPES = ["f4"] * 5 + ["f8"] * 2 + ["f2", ml_dtypes.bfloat16, "i4", "i8", "u1", "i2"]
MAX_WORK = 2**24

PROLOGUES = ["{}"] * 4 + [
    "({} + 1)",
    "abs({})",
    "np.where({0} > 0, {0} * {0} - 1, np.minimum({0}, 1) * 2 + {0})",
    "(2 // ({0} * {0} + 1))",
    "{}[..., ::-1]",
    "np.roll({}, 1, -1)",
    "np.ones_like({})",
]
EPILOGUES = ["{}"] * 3 + [
    "{} + c",
    "np.maximum({} + c, 0) * c",
    "{}.astype(np.float64) / 3",
    "{} > c",
    "{}.T",
    "{}.T.copy()",
    "({} + c).reshape(-1)",
    "{}[None] - c",
    "({}).sum(-1)",
    "(p := {}), p * 2, p[..., ::2] + 1",
    "np.add({}, 1, out=c)",
    "c.__setitem__(..., {})",
]
EINSUMS = [
    "mk,kn->nm",
    "bmk,bnk->bmn",
    "mbk,kbn->mnb",
    "mkl,lkn->mn",
    "bmk,kn->mbn",
    "mk,knl->lmn",
]
CONTRACTIONS = [
    ("np.dot({}, {})", "bmk", "gkn"),
    ("np.inner({}, {})", "mk", "bnk"),
    ("np.tensordot({}, {})", "mkl", "kln"),
    ("np.tensordot({}, {}, ([2, 0], [0, 2]))", "lmk", "knl"),
]
MASKS = [
    "{}",
    "{} + bias",
    "np.where(np.tri(*keep.shape, dtype=bool), {}, -np.inf)",
    "np.where(keep, {}, -np.inf)",
    "np.where(keep[:1], {}, -1e30)",
    "np.tanh({}) * 30",
]
SOFTMAXES = [
    "(e / e.sum(-1, keepdims=True)) @ v",
    "(e @ v) / e.sum(-1, keepdims=True)",
    "(e * (1 / e.sum(-1)[..., None])) @ v",
]


def pick(rng, options):
    return options[rng.integers(len(options))]


def laid_out(rng, x):
    """The same elements, in some other order, or with gaps between them."""
    order = rng.permutation(x.ndim) if rng.random() < 0.5 else np.arange(x.ndim)
    steps = [pick(rng, [1] * 6 + [2, -1]) for _ in order]
    whole = np.zeros(
        [abs(step) * x.shape[at] for at, step in zip(order, steps, strict=True)], x.dtype
    )
    view = whole[(*(slice(None, None, step) for step in steps), ...)].transpose(np.argsort(order))
    view[...] = x
    return view


def sizes(rng, letters, choices=SIZES, work=MAX_WORK):
    while True:
        found = {x: pick(rng, [1, 2, 3, 6] if x in "bgl" else choices) for x in letters}
        if np.prod([max(n, 1) for n in found.values()]) <= work:
            return found


def random_matmul(rng):
    """The source of a function, and its arguments."""
    n = sizes(rng, "bglmkn")
    if rng.random() < 0.2:
        subscripts = pick(rng, EINSUMS)
        shapes = [[n[x] for x in term] for term in subscripts.split("->")[0].split(",")]
        call, dtypes = f"np.einsum('{subscripts}', {{}}, {{}})", [pick(rng, ["f4", "f8"])] * 2
    elif rng.random() < 0.1:
        call, *terms = pick(rng, CONTRACTIONS)
        shapes, dtypes = [[n[x] for x in term] for term in terms], [pick(rng, DTYPES)] * 2
    else:
        terms = pick(rng, ["mk"] * 3 + ["k", "bmk", "bgmk"]), pick(rng, ["kn"] * 3 + ["k", "bkn"])
        shapes = [[n[x] for x in term] for term in terms]
        if terms == ("bgmk", "bkn"):
            shapes[1].insert(1, 1)
        call, dtypes = "({} @ {})", [pick(rng, DTYPES)] * 2
        if rng.random() < 0.1:
            dtypes = rng.permutation(["f4", "f8"])
    a, b = (
        rng.integers(-2, 3, shape).astype(dtype)
        for shape, dtype in zip(shapes, dtypes, strict=True)
    )
    product = call.format(*(pick(rng, PROLOGUES).format(name) for name in "ab"))
    result = eval(product, {"np": np, "a": a, "b": b})
    epilogue = pick(rng, EPILOGUES) if result.ndim else "{}"
    shape = result.shape[0 if "c.__" in epilogue or "=c" in epilogue else -pick(rng, [1, 2, 4]) :]
    c = rng.integers(-9, 9, shape).astype(result.dtype)
    return f"lambda a, b, c: ({epilogue.format(product)},)", [a, b, c]


def random_attention(rng):
    n = sizes(rng, "bgijde", [n for n in SIZES if n], 2**29)
    dtype = pick(rng, ["f4"] * 3 + ["f8"])
    own, shared = pick(rng, [("", ""), ("b", "b"), ("bg", "bg"), ("bg", "b1"), ("b", "")])
    q, k, v, bias = (
        rng.standard_normal([n.get(x, 1) for x in letters]).astype(dtype)
        for letters in (own + "id", shared + "jd", shared + "je", "ij")
    )
    keep = rng.random(bias.shape) < rng.random((n["i"], 1)) * 2 - 0.5
    scores = pick(rng, ["q @ k.mT", "(k @ q.mT).mT", "(q * 0.5) @ k.mT"])
    scores = pick(rng, MASKS).format(f"({scores}) / q.shape[-1] ** 0.5")
    steps = f"s := {scores}, e := np.exp(s - s.max(-1, keepdims=True)), {pick(rng, SOFTMAXES)}"
    layout = pick(rng, ["", ".mT.copy()", " * 2", ".swapaxes(0, -2).reshape(-1)"])
    return f"lambda q, k, v, bias, keep: (({steps})[-1]{layout},)", [q, k, v, bias, keep]


def resized(rng, arrays, edges):
    """Equal sizes stay equal, and 0 and 1 stay. With `edges`, one size may become one of those."""
    old = sorted({size for x in arrays for size in x.shape} - {0, 1})
    new = {size: max(size - rng.integers(-2, 3 + size // 16), 2) for size in old}
    if old and edges and rng.random() < 0.25:
        new[pick(rng, old)] = pick(rng, edges)
    return [np.resize(x, [new.get(size, size) for size in x.shape]) for x in arrays]


def check(seed, tally=None):
    """Returns the schedulers of the first call's kernels."""
    rng = np.random.default_rng(seed)
    is_attention = seed % 4 == 0
    source, first = (random_attention if is_attention else random_matmul)(rng)
    function = eval(source, {"np": np})
    tally = collections.Counter() if tally is None else tally
    compiled = counted(tally, fw.jit(function, strict=True))
    edges = [1] if is_attention else [0, 1]
    for arrays in first, resized(rng, first, []), resized(rng, first, edges):
        layouts = np.random.default_rng([seed, 1])
        arguments, copies = [laid_out(layouts, x) for x in arrays], [x.copy() for x in arrays]
        note = f"{source} on {[(x.dtype.name, x.shape, x.strides) for x in arguments]}"
        with np.errstate(all="ignore"):
            expected = function(*copies)
            if arrays is first:
                report = fw.explain(function, *arguments)
                assert not report.host_ops, note
            results = compiled(*arguments)
        for got, want in zip([*results, *arguments], [*expected, *copies], strict=True):
            if is_attention:
                tolerance = 2**10 * np.finfo(expected[0].dtype).eps
                np.testing.assert_allclose(got, want, 0, tolerance, err_msg=note, strict=True)
            else:
                np.testing.assert_array_equal(got, want, note, strict=True)
    return {kernel.scheduler for kernel in report.kernels}


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tests.fuzz.products")
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int)
    options = parser.parse_args()
    faulthandler.enable()
    tally = collections.Counter(failed=0)
    for seed in range(options.first, options.last + 1):
        tally["programs"] += 1
        try:
            check(seed, tally)
        except Exception as error:
            tally["failed"] += 1
            print(seed, repr(error)[:600], flush=True)
    print(summary(tally))
