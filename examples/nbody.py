"""A star cluster under its own gravity, by direct summation and the leapfrog method.

python examples/nbody.py [BODIES]
"""

import sys

import numpy as np
from race import race

import fusewright as fw

SOFTENING = 0.05
DT = 0.01


def accelerations(positions, masses):
    offsets = positions[np.newaxis, :, :] - positions[:, np.newaxis, :]
    squares = (offsets**2).sum(axis=-1) + SOFTENING**2
    pulls = masses / (squares * np.sqrt(squares))
    return (pulls[:, :, np.newaxis] * offsets).sum(axis=1)


@fw.jit(strict=True)
def step(positions, velocities, masses):
    positions = positions + 0.5 * DT * velocities
    velocities = velocities + DT * accelerations(positions, masses)
    return positions + 0.5 * DT * velocities, velocities, masses


def main(bodies=2000):
    rng = np.random.default_rng(0)
    masses = rng.uniform(0.5, 1.5, bodies) / bodies
    positions, velocities = rng.normal(0, 1, (bodies, 3)), rng.normal(0, 0.3, (bodies, 3))
    _, final, _ = race(step, (positions, velocities, masses), 10)
    print(f"Drift in total momentum: {np.linalg.norm(masses @ (final - velocities)):.1e}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
