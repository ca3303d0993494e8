"""The CPU time of a warm call on objects of pandas and xarray, on one thread.

python benchmarks/labelled.py
"""

import time

import numpy as np
import pandas as pd
import xarray as xr

import fusewright as fw

ROWS = 100, 1_000_000


def one_operator(s):
    return s * 2


def formula(s, t):
    return np.sqrt(s * s + t * t) / (1 + np.exp(-s))


def column_values(table):
    return table["a"].values * 2


def whole_frame(wide):
    return (wide * 2 + 1) / (wide * wide + 1)


def stores_and_groupby(table):
    table["d"] = np.sqrt(table.a**2 + table.b**2)
    table["e"] = table["d"] / (table["c"] + 1) * 3
    return table.groupby("key")["e"].mean()


def rolling_volatility(s):
    returns = np.log(s / s.shift(1))
    volatility = returns.rolling(20).std() * np.sqrt(252)
    score = (returns - returns.mean()) / returns.std()
    return (score * 0.1 / volatility).clip(-2, 2).fillna(0) * returns


def dataset_formula(air):
    return np.exp(-air.u) * air.v + air.u * air.x


CASES = (
    one_operator,
    formula,
    column_values,
    whole_frame,
    stores_and_groupby,
    rolling_volatility,
    dataset_formula,
)


def arguments(rows):
    rng = np.random.default_rng(0)
    index = pd.date_range("2020", periods=rows, freq="s")
    columns = {name: rng.uniform(1, 2, rows) for name in "abc"}
    coords = {"x": np.arange(rows / 10), "y": np.arange(10)}
    fields = {name: (("x", "y"), rng.uniform(1, 2, (rows // 10, 10))) for name in "uv"}
    return {
        "s": pd.Series(columns["a"], index),
        "t": pd.Series(columns["b"], index),
        "table": pd.DataFrame(columns | {"key": np.arange(rows) % 7}),
        "wide": pd.DataFrame(rng.uniform(1, 2, (rows, 4))),
        "air": xr.Dataset(fields, coords),
    }


def microseconds(fn, args, calls):
    start = time.process_time()
    for _ in range(calls):
        fn(*args)
    return (time.process_time() - start) / calls * 1e6


def main():
    fw.set_num_threads(1)
    data = {rows: arguments(rows) for rows in ROWS}
    print("| Function |", *(f"{rows:,} rows, plain | Jitted |" for rows in ROWS))
    print("|---|" + "--:|--:|" * len(ROWS))
    for fn in CASES:
        jitted, cells = fw.jit(fn), []
        for rows, given in data.items():
            args = [given[x] for x in fn.__code__.co_varnames[: fn.__code__.co_argcount]]
            np.testing.assert_allclose(jitted(*args), fn(*args), rtol=1e-9)
            calls = 100 if rows < 10_000 else 3
            rounds = [[microseconds(x, args, calls) for x in (fn, jitted)] for _ in range(9)]
            cells += (f"{best:,.0f} µs |" for best in np.min(rounds, axis=0))
        print(f"| `{fn.__name__}` |", *cells)


if __name__ == "__main__":
    main()
