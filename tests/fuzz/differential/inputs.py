"""Random arguments, as the source text that makes them."""

import math
from dataclasses import dataclass

import numpy as np

from tests.fuzz.arguments import LAYOUTS, weighted
from tests.fuzz.differential.values import FILLS, bfloat16

DTYPES = {"np.bool_": 2, "np.float32": 8, "np.float64": 6, "np.float16": 2, "bfloat16": 2}
DTYPES |= {f"np.{sign}int{bits}": 1 for sign in ("", "u") for bits in (8, 16, 32, 64)}
DTYPES |= {"np.int32": 2, "np.int64": 2, "np.complex64": 1.5, "np.complex128": 1.5}
SIZES = {0: 1, 1: 4, 2: 5, 3: 6, 4: 3, 5: 4, 7: 4, 8: 2, 13: 3, 16: 2, 17: 2, 31: 2, 67: 2, 131: 1}
MAX_SMALL = 3000
LARGE = 2**15  # From here up, kernels use threads and treat short axes apart.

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


@dataclass(frozen=True)
class Input:
    name: str
    dtype: str
    shapes: tuple  # For each call.
    layouts: tuple = ("C", "C")
    fill: str = "small"
    seed: int = 0
    misalignment: int = 0
    owner: str | None = None  # The argument whose memory this one lies in,
    shifts: tuple = (0, 0)  # and how many elements in, for each call.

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
    """A function that makes the arguments, and returns them and the memory under them."""
    owners = {each.name: each for each in inputs if not each.owner}
    lines = []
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
    arguments = [each.name for each in inputs] + [texts[call] for texts in scalars.values()]
    lines.append(f"return [{', '.join(arguments)}], [{', '.join(f'under_{x}' for x in owners)}]")
    return "\n    ".join([f"def call{call}():", *lines])


def random_inputs(rng):
    """Arrays whose axes come from one pool, so that they line up with each other."""
    pool, inputs = _random_axes(rng), []
    for number in range(rng.choice([1, 2, 2, 3])):
        axes = pool if number == 0 else [axis for axis in pool if rng.random() < 0.8]
        if rng.random() < 0.15:
            axes = rng.sample(axes, len(axes))
        shapes = tuple(tuple(axis[call] for axis in axes) for call in (0, 1))
        layout = rng.choice(list(LAYOUTS)) if rng.random() < 0.5 else "C"
        layouts = layout, rng.choice(list(LAYOUTS)) if rng.random() < 0.04 else layout
        dtype = inputs[0].dtype if inputs and rng.random() < 0.4 else weighted(rng, DTYPES)
        fields = f"v{number}", dtype, shapes, layouts
        if inputs and dtype == inputs[0].dtype and rng.random() < 0.3:
            shifts = tuple(rng.choices([0, 0, 1, 1, 5], k=2))
            inputs.append(Input(*fields, owner="v0", shifts=shifts))
        else:
            fill = rng.choices(FILLS, [3, 2, 4, 1])[0]
            inputs.append(Input(*fields, fill, rng.getrandbits(16), int(rng.random() < 0.08)))
    return inputs


def _random_axes(rng):
    """For each axis, its size in each call."""
    rank = rng.choice([0, *[1] * 8, *[2] * 16, *[3] * 8, 4, 4])
    while True:
        sizes = [weighted(rng, SIZES) for _ in range(rank)]
        if rank > 1 and rng.random() < 0.2:
            sizes[-1] = sizes[-2]
        if math.prod(size or 1 for size in sizes) <= MAX_SMALL:
            break
    changing = {size for size in sizes if size != 1}
    if sizes and rng.random() < 0.06:
        at = rng.randrange(rank)
        sizes[at] = (sizes[at] or 1) * -(-LARGE // math.prod(size or 1 for size in sizes)) + 1
        changing = {sizes[at]}
    steps = [0, 1, 2, 4] if rng.random() < 0.4 else [0]
    others = {size: size + rng.choice(steps) * (size in changing) for size in sizes}
    return [(size, others[size]) for size in sizes]
