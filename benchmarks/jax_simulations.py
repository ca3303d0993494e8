"""The programs of `simulations` for JAX, with the same algorithms in `scan` and `fori_loop`.

Each returns a dict of its "result" and, by name, of the arguments that the original updates.
"""

import inspect

import jax
import jax.numpy as jnp
from jax import lax

from benchmarks.simulations import advect

jax.config.update("jax_enable_x64", True)

TWINS = {}


def twin(function):
    counts = {"steps", "sweeps"} & inspect.signature(function).parameters.keys()
    TWINS[function.__name__] = jax.jit(function, static_argnames=counts)
    return function


def repeat(step, state, times):
    return lax.scan(lambda state, _: (step(state), None), state, length=times)[0]


def neighbors(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]


@twin
def heat_1d(u, rate, steps):
    def step(u):
        return u + jnp.pad(rate * (u[2:] - 2 * u[1:-1] + u[:-2]), 1)

    return {"u": repeat(step, u, steps)}


@twin
def heat_2d(u, steps):
    return {"result": repeat(lambda u: u.at[1:-1, 1:-1].set(0.25 * neighbors(u)), u, steps).sum()}


@twin
def heat_3d(u, steps):
    def step(u):
        around = neighbors(u[:, :, 1:-1]) + u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2]
        return u + jnp.pad(0.1 * (around - 6 * u[1:-1, 1:-1, 1:-1]), 1)

    return {"u": repeat(step, u, steps)}


@twin
def wave_2d(u, courant, dt, steps):
    def step(index, state):
        before, u = state
        curvature = neighbors(u) - 4 * u[1:-1, 1:-1]
        after = jnp.pad(2 * u[1:-1, 1:-1] - before[1:-1, 1:-1] + courant**2 * curvature, 1)
        return u, after.at[2, 2].add(jnp.sin(20 * index * dt))

    return {"result": lax.fori_loop(0, steps, step, (u, u))[1]}


@twin
def cavity_flow(u, v, p, steps, sweeps):
    h, dt, nu = 2 / (len(u) - 1), 0.001, 0.1

    def step(state):
        u, v, p = state
        source = (u[1:-1, 2:] - u[1:-1, :-2] + v[2:, 1:-1] - v[:-2, 1:-1]) / (2 * h * dt)

        def sweep(p):
            p = p.at[1:-1, 1:-1].set((neighbors(p) - h * h * source) / 4)
            p = p.at[:, -1].set(p[:, -2])
            p = p.at[:, 0].set(p[:, 1])
            return p.at[0].set(p[1]).at[-1].set(0)

        p = repeat(sweep, p, sweeps)
        du = advect(u, u, v, h, nu) - (p[1:-1, 2:] - p[1:-1, :-2]) / (2 * h)
        dv = advect(v, u, v, h, nu) - (p[2:, 1:-1] - p[:-2, 1:-1]) / (2 * h)
        return (u + jnp.pad(dt * du, 1)).at[-1].set(1), v + jnp.pad(dt * dv, 1), p

    return dict(zip("uvp", repeat(step, (u, v, p), steps), strict=True))


@twin
def n_body(position, velocity, steps):
    def step(state, _):
        position, velocity = state
        offset = position[:, None, :] - position[:, :, None]
        square = (offset * offset).sum(axis=0) + 0.1
        velocity += 1e-4 * (offset / (square * jnp.sqrt(square))).sum(axis=2)
        return (position + 1e-2 * velocity, velocity), 0.5 * (velocity * velocity).sum()

    (position, velocity), energy = lax.scan(step, (position, velocity), length=steps)
    return {"result": energy, "position": position, "velocity": velocity}


@twin
def shortest_paths(distance):
    def through(k, distance):
        return jnp.minimum(distance, distance[:, k][:, None] + distance[k])

    return {"distance": lax.fori_loop(0, len(distance), through, distance)}


@twin
def cholesky(a):
    columns = jnp.arange(len(a))

    def dot_before(end, x, y):
        """A slice cannot have a length that changes."""
        return jnp.where(columns < end, x * y, 0).sum()

    def factor_row(i, a):
        def eliminate(j, row):
            return row.at[j].set((row[j] - dot_before(j, row, a[j])) / a[j, j])

        row = lax.fori_loop(0, i, eliminate, a[i])
        return a.at[i].set(row.at[i].set(jnp.sqrt(row[i] - dot_before(i, row, row))))

    return {"a": lax.fori_loop(0, len(a), factor_row, a)}


@twin
def gram_schmidt(a):
    def step(k, a):
        unit = a[k] / jnp.sqrt(a[k] @ a[k])

        def project(j, a):
            return a.at[j].set(a[j] - (unit @ a[j]) * unit)

        return lax.fori_loop(k + 1, len(a), project, a.at[k].set(unit))

    return {"a": lax.fori_loop(0, len(a), step, a)}


@twin
def gauss_seidel(u, sweeps):
    def point(left, others):
        vertical, right = others
        value = 0.25 * (vertical + left + right)
        return value, value

    def line(above, rows):
        row, below = rows
        _, inner = lax.scan(point, row[0], ((above + below)[1:-1], row[2:]))
        row = row.at[1:-1].set(inner)
        return row, row

    def sweep(u):
        return u.at[1:-1].set(lax.scan(line, u[0], (u[1:-1], u[2:]))[1])

    return {"u": repeat(sweep, u, sweeps)}


@twin
def recursive_filter(x):
    def step(state, inputs):
        (last, before), (now, earlier) = state, inputs
        y = 0.2 * now + 0.3 * earlier + 0.6 * last - 0.1 * before
        return (y, last), y

    start = jnp.zeros_like(x[:2])
    _, y = lax.scan(step, tuple(start), (x[2:], x[1:-1]))
    return {"result": jnp.concatenate([start, y])}


@twin
def convolution(image, weights):
    rows, columns = (jnp.arange(n - len(weights) + 1) for n in image.shape[:2])

    def at(i, j):
        return jnp.sum(lax.dynamic_slice(image, (i, j, 0), weights.shape) * weights)

    return {"result": lax.map(lambda i: lax.map(lambda j: at(i, j), columns), rows)}


@twin
def mandelbrot(c, steps):
    def step(index, state):
        z, counts = state
        inside = z.real**2 + z.imag**2 < 4
        return jnp.where(inside, z**2 + c, z), jnp.where(inside, index, counts)

    start = jnp.zeros_like(c), jnp.zeros(c.shape, jnp.int64)
    return {"result": lax.fori_loop(0, steps, step, start)[1]}
