"""Random arguments, as the source text that makes them."""

from dataclasses import dataclass

import numpy as np

from tests.fuzz.arguments import LAYOUTS, weighted
from tests.fuzz.differential.calls import CALLS, counts, positions
from tests.fuzz.differential.values import FILLS, bfloat16

DTYPES = {"np.bool_": 2, "np.float32": 8, "np.float64": 6, "np.float16": 2, "bfloat16": 2}
DTYPES |= {f"np.{sign}int{bits}": 1 for sign in ("", "u") for bits in (8, 16, 32, 64)}
DTYPES |= {"np.int32": 2, "np.int64": 2, "np.complex64": 1.5, "np.complex128": 1.5}
CAPTURED = ("g0", "g1", "state.at", "state.count", "state.rate")  # The other scalars are passed.

_NUMBERS = {
    "int": ["0", "1", "2", "3", "-1", "-3", "7", "100", "255", "-129", "2**31", "2**63", "-2**63"],
    "float": ["0.5", "2.0", "-1.5", "0.1", "0.0", "-0.0", "1e-40", "1e30", "np.inf", "np.nan"],
    "complex": ["1j", "(2-0.5j)", "0j"],
    "bool": ["True", "False"],
}


def dtype_of(name):
    return np.dtype(bfloat16 if name == "bfloat16" else name.removeprefix("np."))


def numbers(rng, count):
    """The text of `count` Python or NumPy scalars of one type."""
    kind = weighted(rng, {"int": 10, "float": 8, "complex": 1, "bool": 1, "numpy": 5})
    if kind != "numpy":
        choices = _NUMBERS[kind]
        texts = rng.choices(choices, [1 / (3 + at) for at in range(len(choices))], k=count)
        return [f"({text})" if "-" in text[0] or "*" in text else text for text in texts]
    name = weighted(rng, DTYPES)
    choices = {"b": "01", "u": "0123", "i": ["0", "2", "-1", "-128"]}.get(dtype_of(name).kind)
    return [f"{name}({text})" for text in rng.choices(choices or _NUMBERS["float"], k=count)]


def random_scalars(rng, calls):
    """For each number that a program may read, its text in each call."""
    scalars = {name: numbers(rng, len(CALLS)) for name in ("s0", "s1", "g1")}
    scalars["state.rate"] = rng.choices(_NUMBERS["float"][:6], k=len(CALLS))
    scalars |= {name: positions(rng, calls) for name in ("i0", "i1", "g0", "state.at")}
    return scalars | {name: counts(rng, calls) for name in ("n0", "state.count")}


@dataclass(frozen=True)
class Input:
    name: str
    dtype: str
    shapes: tuple  # For each call.
    layouts: tuple = ("C",) * len(CALLS)
    fill: str = "small"
    seed: int = 0
    misalignment: int = 0
    owner: str | None = None  # The argument whose memory this one lies in,
    shifts: tuple = (0,) * len(CALLS)  # and how many elements in, for each call.

    def geometry(self, call):
        """The number of elements in the memory; the offset and the strides in bytes."""
        shape, dtype = self.shapes[call], dtype_of(self.dtype)
        memory_shape, view = LAYOUTS[self.layouts[call] if shape else "C"]
        memory = np.empty(memory_shape(shape), dtype)
        array, shift = view(memory, shape), self.shifts[call]
        offset = array.ctypes.data - memory.ctypes.data if array.size else 0
        return memory.size + shift, offset + shift * dtype.itemsize, array.strides

    def is_like(self, other, call):
        mine, theirs = ((x.shapes[call], x.layouts[call], x.shifts[call]) for x in (self, other))
        return mine == theirs


def source_of_call(inputs, scalars, call):
    """A function that sets what is captured, and returns arguments and the memory under them."""
    owners = {each.name: each for each in inputs if not each.owner}
    captured = [name for name in scalars if name in CAPTURED]
    lines = [f"global {name}" for name in captured if "." not in name]
    lines += [f"{name} = {scalars[name][call]}" for name in captured]
    for name, owner in owners.items():
        count = max(each.geometry(call)[0] for each in inputs if name in (each.name, each.owner))
        options = f"{count}, {owner.fill!r}, {owner.seed + call}, {owner.misalignment}"
        lines.append(f"under_{name} = filled({owner.dtype}, {options})")
    for each in inputs:
        if each.owner and each.is_like(owners[each.owner], call):
            lines.append(f"{each.name} = {each.owner}")
            continue
        _, offset, strides = each.geometry(call)
        place = f"under_{each.owner or each.name}, {offset}, {strides}"
        lines.append(f"{each.name} = np.ndarray({each.shapes[call]}, {each.dtype}, {place})")
        if each.layouts[call].startswith("broadcast"):
            lines.append(f"{each.name}.flags.writeable = False")
    arguments = [each.name for each in inputs]
    arguments += [texts[call] for name, texts in scalars.items() if name not in CAPTURED]
    lines.append(f"return [{', '.join(arguments)}], [{', '.join(f'under_{x}' for x in owners)}]")
    return "\n    ".join([f"def call{call}():", *lines])


def random_inputs(rng, calls):
    """Arrays whose axes come from one pool, so that they line up with each other."""
    pool, inputs, count = calls.axes, [], rng.choice([1, 2, 2, 3])
    odd_one = rng.randrange(count)
    for number in range(count):
        axes = pool if number == 0 else [axis for axis in pool if rng.random() < 0.8]
        if rng.random() < 0.15:
            axes = rng.sample(axes, len(axes))
        shapes = [[axis[call] for axis in axes] for call in CALLS]
        layouts = [rng.choice(list(LAYOUTS)) if rng.random() < 0.5 else "C"] * len(CALLS)
        if number == odd_one and calls.oddity == "layout":
            layouts[calls.odd] = rng.choice(list(LAYOUTS))
        if number == odd_one and calls.oddity == "mismatch" and axes:
            shape, at = shapes[calls.odd], rng.randrange(len(axes))
            shape[at] = rng.choice([1, shape[at] + 1, max(shape[at] - 1, 0)])
        dtype = inputs[0].dtype if inputs and rng.random() < 0.4 else weighted(rng, DTYPES)
        fields = f"v{number}", dtype, tuple(map(tuple, shapes)), tuple(layouts)
        if inputs and dtype == inputs[0].dtype and rng.random() < 0.3:
            usual, other = rng.choices([0, 0, 1, 1, 5], k=2)
            shifts = tuple(other if call == CALLS[-1] else usual for call in CALLS)
            inputs.append(Input(*fields, owner="v0", shifts=shifts))
        else:
            fill = rng.choices(FILLS, [3, 2, 4, 1])[0]
            inputs.append(Input(*fields, fill, rng.getrandbits(16), int(rng.random() < 0.08)))
    return inputs
