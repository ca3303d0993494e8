"""Programs with Python loops, written as a scientist writes them.

`SIMULATIONS` maps each name to its function, and to one that makes its arguments. With a `scale` of
1, NumPy takes 10 ms to 1 s. Some functions change their arguments.
"""

import numpy as np

from benchmarks.registry import Programs

SIMULATIONS = Programs()
simulation = SIMULATIONS.add


def noise(*shape, seed=0):
    return np.random.default_rng(seed).random([max(int(size), 3) for size in shape])


def positive_definite(n):
    x = noise(n, n)
    return x @ x.T + len(x) * np.eye(len(x))


@simulation(lambda scale: (noise(2000 * scale), 0.2, int(4000 * scale)))
def heat_1d(u, rate, steps):
    for _ in range(steps):
        u[1:-1] += rate * (u[2:] - 2 * u[1:-1] + u[:-2])


@simulation(lambda scale: (noise(256 * scale, 256 * scale), int(400 * scale)))
def heat_2d(u, steps):
    new = u.copy()
    for _ in range(steps):
        new[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        u, new = new, u
    return u.sum()


@simulation(lambda scale: (noise(*[64 * scale] * 3), int(80 * scale)))
def heat_3d(u, steps):
    for _ in range(steps):
        around = u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1] + u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
        around = around + u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2]
        u[1:-1, 1:-1, 1:-1] += 0.1 * (around - 6 * u[1:-1, 1:-1, 1:-1])


@simulation(lambda scale: (noise(200 * scale, 200 * scale), 0.5, 0.01, int(400 * scale)))
def wave_2d(u, courant, dt, steps):
    """Driven at one point."""
    before = u.copy()
    for step in range(steps):
        after = np.zeros_like(u)
        curvature = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        after[1:-1, 1:-1] = 2 * u[1:-1, 1:-1] - before[1:-1, 1:-1] + courant**2 * curvature
        after[2, 2] += np.sin(20 * step * dt)
        before, u = u, after
    return u


@simulation(
    lambda scale: (*np.zeros((3, *noise(61 * scale, 61 * scale).shape)), int(60 * scale), 30)
)
def cavity_flow(u, v, p, steps, sweeps):
    """A fluid under a moving lid, with a Jacobi iteration for the pressure."""
    h, dt, nu = 2 / (len(u) - 1), 0.001, 0.1
    for _ in range(steps):
        source = (u[1:-1, 2:] - u[1:-1, :-2] + v[2:, 1:-1] - v[:-2, 1:-1]) / (2 * h * dt)
        for _ in range(sweeps):
            around = p[1:-1, 2:] + p[1:-1, :-2] + p[2:, 1:-1] + p[:-2, 1:-1]
            p[1:-1, 1:-1] = (around - h * h * source) / 4
            p[:, -1] = p[:, -2]
            p[:, 0] = p[:, 1]
            p[0, :] = p[1, :]
            p[-1, :] = 0
        du = advect(u, u, v, h, nu) - (p[1:-1, 2:] - p[1:-1, :-2]) / (2 * h)
        dv = advect(v, u, v, h, nu) - (p[2:, 1:-1] - p[:-2, 1:-1]) / (2 * h)
        u[1:-1, 1:-1] += dt * du
        v[1:-1, 1:-1] += dt * dv
        u[-1, :] = 1


def advect(q, u, v, h, nu):
    here = q[1:-1, 1:-1]
    carried = u[1:-1, 1:-1] * (here - q[1:-1, :-2]) + v[1:-1, 1:-1] * (here - q[:-2, 1:-1])
    spread = q[1:-1, 2:] + q[1:-1, :-2] + q[2:, 1:-1] + q[:-2, 1:-1] - 4 * here
    return nu * spread / (h * h) - carried / h


@simulation(lambda scale: (noise(3, 150 * scale), noise(3, 150 * scale, seed=1), int(100 * scale)))
def n_body(position, velocity, steps):
    energy = np.zeros(steps)
    for step in range(steps):
        offset = position[:, None, :] - position[:, :, None]
        square = (offset * offset).sum(axis=0) + 0.1
        velocity += 1e-4 * (offset / (square * np.sqrt(square))).sum(axis=2)
        position += 1e-2 * velocity
        energy[step] = 0.5 * (velocity * velocity).sum()
    return energy


@simulation(lambda scale: (noise(300 * scale, 300 * scale),))
def shortest_paths(distance):
    for k in range(len(distance)):
        distance[:] = np.minimum(distance, distance[:, k : k + 1] + distance[k : k + 1, :])


@simulation(lambda scale: (positive_definite(150 * scale),))
def cholesky(a):
    for i in range(len(a)):
        for j in range(i):
            a[i, j] -= a[i, :j] @ a[j, :j]
            a[i, j] /= a[j, j]
        a[i, i] = np.sqrt(a[i, i] - a[i, :i] @ a[i, :i])


@simulation(lambda scale: (noise(120 * scale, 400 * scale),))
def gram_schmidt(a):
    for k in range(len(a)):
        a[k] /= np.sqrt(a[k] @ a[k])
        for j in range(k + 1, len(a)):
            a[j] -= (a[k] @ a[j]) * a[k]


@simulation(lambda scale: (noise(50 * scale, 50 * scale), 15))
def gauss_seidel(u, sweeps):
    for _ in range(sweeps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


@simulation(lambda scale: (noise(4000 * scale, 64),))
def recursive_filter(x):
    """Of second order, on 64 channels."""
    y = np.zeros_like(x)
    for t in range(2, len(x)):
        y[t] = 0.2 * x[t] + 0.3 * x[t - 1] + 0.6 * y[t - 1] - 0.1 * y[t - 2]
    return y


@simulation(lambda scale: (noise(60 * scale + 5, 60 * scale + 5, 8), noise(5, 5, 8, seed=1)))
def convolution(image, weights):
    size = len(weights)
    out = np.empty((image.shape[0] - size + 1, image.shape[1] - size + 1))
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = np.sum(image[i : i + size, j : j + size] * weights)
    return out


def plane(n):
    return np.linspace(-2, 1, int(n)) + 1j * np.linspace(-1.3, 1.3, int(n))[:, None]


@simulation(lambda scale: (plane(300 * scale), int(100 * scale)))
def mandelbrot(c, steps):
    z, counts = np.zeros_like(c), np.zeros(c.shape, np.int64)
    for step in range(steps):
        inside = z.real**2 + z.imag**2 < 4
        counts[inside] = step
        z[inside] = z[inside] ** 2 + c[inside]
    return counts


HUNDREDFOLD = {
    "heat_1d": lambda: (noise(20_000), 0.2, 40_000),
    "heat_2d": lambda: (noise(2048, 2048), 616),
    "heat_3d": lambda: (noise(200, 200, 200), 246),
    "wave_2d": lambda: (noise(1000, 1000), 0.5, 0.01, 1600),
    # Its time step is fixed, and would be unstable on a much finer grid.
    "cavity_flow": lambda: (*np.zeros((3, 81, 81)), 3350, 30),
    "n_body": lambda: (noise(3, 1500), noise(3, 1500, seed=1), 100),
    "shortest_paths": lambda: (noise(1392, 1392),),
    "cholesky": lambda: (positive_definite(696),),
    "gram_schmidt": lambda: (noise(557, 1857),),
    "gauss_seidel": lambda: (noise(242, 242), 60),
    "recursive_filter": lambda: (noise(400_000, 64),),
    "convolution": lambda: (noise(614, 614, 8), noise(5, 5, 8, seed=1)),
    "mandelbrot": lambda: (plane(3000), 100),
}
"""Makers of arguments for 100 times the arithmetic of a `scale` of 1."""
