"""The Gray-Scott model of two chemicals that react and diffuse, on a periodic grid.

python examples/reaction_diffusion.py [SIDE]
"""

import sys

import numpy as np
from race import race

import fusewright as fw

DIFFUSION_U, DIFFUSION_V = 0.16, 0.08
FEED, KILL = 0.035, 0.060


def laplacian(field):
    vertical = np.roll(field, 1, axis=0) + np.roll(field, -1, axis=0)
    horizontal = np.roll(field, 1, axis=1) + np.roll(field, -1, axis=1)
    return vertical + horizontal - 4 * field


@fw.jit(strict=True)
def step(u, v):
    reaction = u * v**2
    return (
        u + DIFFUSION_U * laplacian(u) - reaction + FEED * (1 - u),
        v + DIFFUSION_V * laplacian(v) + reaction - (FEED + KILL) * v,
    )


def main(side=1024):
    y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    seeded = np.hypot(x, y) < 0.2
    noise = np.random.default_rng(0).uniform(0, 0.02, (side, side))
    _, v = race(step, (np.where(seeded, 0.5, 1.0), np.where(seeded, 0.25, 0.0) + noise), 50)
    print(f"The second chemical covers {(v > 0.1).mean():.1%} of the grid.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
