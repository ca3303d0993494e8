"""Random writes to windows of large arrays, in a form that NumPy and PyTorch both run.

    python -m tests.fuzz.windows FIRST LAST [torch]

The windows' bounds are arguments, so later calls move them together, apart and over each other.
"""

import random
import sys

import numpy as np

import fusewright as fw

SHAPE = 8, 48, 64


def source(seed, is_torch=False):
    rng = random.Random(seed)
    copy = "clone" if is_torch else "copy"

    def windows():
        """Two indices that give views of one shape."""
        parts = []
        for size in SHAPE[: rng.randint(1, 3)]:
            length, step = rng.choice([1, 2, size // 4]), rng.choice([1, 1, 1, 2, 3])
            kind = rng.choice(["all", "point", "slice", "slice", "shift"])
            starts = [rng.choice(["i", "j", "0", "1", "i + 1"]) for _ in range(2)]
            parts.append(
                {
                    "all": [":", ":"],
                    "point": starts,
                    "slice": [f"{x} : {x} + {(length - 1) * step + 1} : {step}" for x in starts],
                    "shift": rng.sample(["1:", ":-1"], 2),
                }[kind]
            )
        return (", ".join(each) for each in zip(*parts, strict=True))

    lines, returned = [], []
    for number in range(rng.randint(1, 5)):
        x, y, (w, v), name = *rng.choices("aab", k=2), windows(), f"v{number}"
        flat = rng.choice([f"{x}.reshape(-1, 64)", f"{x}[j]", f"{x}.reshape(4, -1, 64)[i]"])
        statements = {
            f"{x}[{w}] = {y}[{v}].{copy}()": 3,
            f"{x}[{w}] = {y}[{v}] * 2 + 1": 3,
            f"{x}[{w}] += {y}[{v}] * 1": 3,
            f"{x}[{w}] *= 3": 2,
            f"{x}[{w}] = {number}": 1,
            f"{name} = {x}[{w}].{copy}(); {y}[{v}] = 7; {name}[...] += 1; {x}[{w}] = {name}": 1,
            f"{name} = {x}[:4].{copy}(); {name}[:, i] = 5; {x}[j] = 9; {x}[:4] = {name}": 1,
            f"{x}.reshape(-1)[i * 100 : 5000] += 1": 1,
            f"{flat}[rows] = {y}[i, :3] + 1": 2,
            f"{flat}[rows] += 1": 1,
            f"{name} = {x}[{w}] + {y}[{v}]": 2,
            f"{name} = {x}.sum(1)": 1,
            f"{name} = {flat}[rows]": 1,
        }
        lines.append(line := rng.choices(list(statements), list(statements.values()))[0])
        returned += [name] * (line.startswith(name) and ";" not in line)
    body = "".join(f"    {line}\n" for line in lines)
    return f"def program(a, b, rows, i, j):\n{body}    return [{', '.join(returned)}]\n"


def check(seed, is_torch=False):
    exec(text := source(seed, is_torch), names := {})
    function, rng = names["program"], np.random.default_rng(seed)
    if is_torch:
        import torch

        torch.compiler.reset()
        compiled, own = torch.compile(function, backend="fusewright"), torch.from_numpy
    else:
        compiled, own = fw.jit(function), np.asarray
    for _ in range(2 if is_torch else 5):
        arrays = *rng.integers(-9, 9, (2, *SHAPE)), rng.permutation(SHAPE[1])[:3]
        numbers = rng.integers(0, 4, 2).tolist()
        ours, theirs = ([own(x.copy()) for x in arrays] for _ in range(2))
        got, expected = compiled(*ours, *numbers), function(*theirs, *numbers)
        for one, other in zip([*got, *ours], [*expected, *theirs], strict=True):
            np.testing.assert_array_equal(one, other, f"seed {seed}, {numbers}\n{text}")


if __name__ == "__main__":
    for each in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
        check(each, is_torch="torch" in sys.argv)
