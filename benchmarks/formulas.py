"""Times NumPy's and SciPy's formulas, each alone under `fw.jit`, against the plain call.

python -m benchmarks.formulas [WORD ...]
"""

import sys
import time

import numpy as np
from scipy import special
from scipy.spatial.distance import cdist

import fusewright as fw

NAMES = {"np": np, "special": special, "cdist": cdist}
SECONDS = 0.15

# An expression, and shapes for its operands. "F" is Fortran's order, and "s" single precision.
CASES = {
    "np.gradient(x)": ["100", "1000000", "1000x1000", "1000x1000F", "100x100x100"],
    "np.gradient(x, y)": ["100 100", "1000000 1000000"],
    "np.trapezoid(x)": ["100", "1000000", "100000x8", "1000x1000F"],
    "np.sinc(x)": ["100", "1000000", "1000000s"],
    "np.polyval(y, x)": ["100 6", "1000000 6", "10000 40"],
    "np.cross(x, y)": ["3 3", "1000x3 1000x3", "300000x3 300000x3", "300000x3F 3"],
    "np.kron(x, y)": ["4x4 4x4", "30x30 30x30", "500x500 2x2", "2x2 500x500", "200x200F 5x5"],
    "np.vdot(x, y)": ["100 100", "10000 10000", "10000s 10000s", "4000000 4000000"],
    "np.vdot(x.T, y)": ["300x300 300x300"],
    "np.vander(x, 6)": ["100", "100000"],
    "np.vander(x, 16)": ["100", "100000"],
    "np.ediff1d(x, 0)": ["100", "1000000"],
    "np.cov(x)": [
        *("3x100", "3x300000", "9x10000", "12x10000", "13x2000", "20x10000", "50x100"),
        *("100x10000", "1000x100", "10x100000F", "30x30000F"),
    ],
    "np.corrcoef(x)": ["3x100", "20x10000", "1000x100", "1000x1000"],
    "np.r_[0, x, y]": ["100 100", "30000 30000", "1000000 1000000"],
    "np.c_[x, y]": ["100 100", "1000000 1000000", "100000x10 100000", "1000x1000F 1000"],
    "np.block([[x, y], [y, x]])": ["4x4 4x4", "100x100 100x100", "700x700 700x700F"],
    "special.logsumexp(x, -1)": ["100", "1000000", "1000x1000s", "100000x10"],
    "special.gammaln(x * 9)": ["100", "100000", "100000s"],
    "special.gammaln(x * -9)": ["100000"],
    "cdist(x, y)": [
        *(f"500x{n} 500x{n}" for n in (2, 3, 5, 9, 20, 100)),
        "10x3 10x3",
        "20000x8 5x8",
        "1x50 20000x50",
        "200x1000 200x1000",
        "500x20F 500x20F",
        "500x20s 500x20s",
    ],
    "cdist(x, y, 'cityblock')": [
        "500x5 500x5",
        "500x50 500x50",
        "20000x5 5x5",
        "1x5 20000x5",
        "1x16 20000x16",
        "20000x16 1x16",
        "20000x24 9x24",
    ],
    "cdist(x, y, 'chebyshev')": [
        *(f"500x{n} 500x{n}" for n in (5, 24, 25, 50)),
        *("20000x5 5x5", "5x5 20000x5", "20000x20 3x20", "1x50 20000x50", "16x40 20000x40"),
    ],
    "cdist(x, y, 'cosine')": ["500x5 500x5", "500x50 500x50", "1x50 20000x50"],
    "cdist(x, y, 'minkowski', p=3)": ["200x20 200x20"],
}


def array(text, rng):
    x = rng.uniform(0.1, 2, [int(n) for n in text.rstrip("Fs").split("x")])
    return x.astype("f4" if "s" in text else "f8", "F" if "F" in text else "C")


def least_times(functions, operands):
    """The functions take turns."""
    times, end = [np.inf] * len(functions), time.perf_counter() + SECONDS
    while time.perf_counter() < end:
        for at, function in enumerate(functions):
            for _ in range(3):
                start = time.perf_counter()
                function(*operands)
                times[at] = min(times[at], time.perf_counter() - start)
    return times


def main():
    rng = np.random.default_rng(0)
    for source, forms in CASES.items():
        if not any(word in source for word in sys.argv[1:] or [""]):
            continue
        for form in forms:
            operands = [array(text, rng) for text in form.split()]
            plain = eval(f"lambda x, y=None: {source}", NAMES)
            (compiled := fw.jit(plain, strict=True))(*operands)
            theirs, ours = least_times([plain, compiled], operands)
            figures = f"{theirs * 1e6:10.1f} µs {ours * 1e6:10.1f} µs {theirs / ours:6.2f}x"
            print(f"{source:30} {form:20} {figures}", flush=True)


if __name__ == "__main__":
    main()
