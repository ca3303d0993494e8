"""Some of `whole_programs.py` again, with each stretch of array work moved out and jitted by hand.

`TWINS` maps a program's name to its twin, which takes the same arguments. `strict` keeps the parts
free of breaks.
"""

import math
import time

import numpy as np
from tqdm import tqdm, trange

import fusewright as fw
from benchmarks.whole_programs import gravity, helmholtz, laplacian, log, log_likelihood, rusanov

TWINS = {}
part = fw.jit(strict=True)


def twin(function):
    TWINS[function.__name__] = function
    return function


@part
def jacobi_sweep(u, source, h):
    new = u.copy()
    new[1:-1, 1:-1] = 0.25 * (
        u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] + h**2 * source[1:-1, 1:-1]
    )
    return new, np.abs(new - u).max() / np.abs(new).max()


@twin
def poisson_jacobi(source, tolerance=4e-3, max_iterations=1000):
    h = 1 / (len(source) - 1)
    u = np.zeros_like(source)
    for iteration in tqdm(range(max_iterations), desc="Jacobi"):
        u, change = jacobi_sweep(u, source, h)
        if change < tolerance:
            print(f"converged after {iteration} iterations")
            break
    else:
        raise RuntimeError("no convergence")
    return u, iteration


@part
def first_direction(b, shift):
    x = np.zeros_like(b)
    r = b - helmholtz(x, shift)
    return x, r, r.copy(), np.sum(r * r)


@part
def next_direction(x, r, p, previous, shift):
    ap = helmholtz(p, shift)
    alpha = previous / np.sum(p * ap)
    x += alpha * p
    r -= alpha * ap
    rr = np.sum(r * r)
    return r + rr / previous * p, rr


@twin
def conjugate_gradient(b, shift, tolerance=1e-6):
    x, r, p, rr = first_direction(b, shift)
    residuals = [math.sqrt(rr)]
    while residuals[-1] > tolerance * residuals[0]:
        p, rr = next_direction(x, r, p, rr, shift)
        residuals.append(math.sqrt(rr))
        log.debug("iteration %d: residual %.3e", len(residuals), residuals[-1])
    return x, residuals


@part
def wave_speeds(h, hu, g):
    u = hu / h
    speed = np.abs(u) + np.sqrt(g * h)
    return np.all(h > 0), u, speed, speed.max()


@part
def flow(h, hu, u, speed, g, dt, dx):
    mass = rusanov(h, hu, speed)
    momentum = rusanov(hu, hu * u + 0.5 * g * h**2, speed)
    h[1:-1] -= dt / dx * np.diff(mass)
    hu[1:-1] -= dt / dx * np.diff(momentum)


@twin
def shallow_water(h, hu, end, g=9.81, cfl=0.8):
    dx = 1 / len(h)
    t, steps, snapshots = 0.0, 0, []
    while t < end:
        is_wet, u, speed, fastest = wave_speeds(h, hu, g)
        assert is_wet, "the bed is dry"
        dt = min(cfl * dx / fastest, end - t)
        flow(h, hu, u, speed, g, dt, dx)
        t += dt
        steps += 1
        if steps % 25 == 0:
            snapshots.append((t, h.copy()))
    return steps, snapshots


@part
def react(u, v, feed, kill):
    reaction = u * v * v
    u += 0.16 * laplacian(u) - reaction + feed * (1 - u)
    v += 0.08 * laplacian(v) + reaction - (feed + kill) * v


@twin
def gray_scott(u, v, steps, feed=0.035, kill=0.06):
    start = time.perf_counter()
    progress = trange(steps)
    for step in progress:
        react(u, v, feed, kill)
        if step % 50 == 0:
            if not np.isfinite(v).all():
                raise FloatingPointError(f"unstable at step {step}")
            progress.set_postfix(mean=v.mean())
    print(f"{steps} steps in {time.perf_counter() - start:.2f} s")


first_gravity = part(gravity)


@part
def leapfrog(position, velocity, acceleration, mass, dt):
    velocity += 0.5 * dt * acceleration
    position += dt * velocity
    acceleration, potential = gravity(position, mass)
    velocity += 0.5 * dt * acceleration
    return acceleration, potential + 0.5 * np.sum(mass[:, None] * velocity**2)


@twin
def n_body(position, velocity, mass, steps, dt=0.01):
    acceleration, _ = first_gravity(position, mass)
    energies = []
    for step in range(steps):
        acceleration, energy = leapfrog(position, velocity, acceleration, mass, dt)
        energies.append(energy)
        log.info("step %d: energy %.6f", step, energies[-1])
    return np.array(energies)


@part
def heston_step(price, variance, total, z1, other, dt, rate, kappa, theta, xi, rho):
    z2 = rho * z1 + math.sqrt(1 - rho**2) * other
    price *= np.exp((rate - 0.5 * variance) * dt + np.sqrt(variance * dt) * z1)
    change = kappa * (theta - variance) * dt + xi * np.sqrt(variance * dt) * z2
    total += price
    return np.maximum(variance + change, 0)


@part
def asian_payoff(total, steps, strike, rate):
    payoff = math.exp(-rate) * np.maximum(total / steps - strike, 0)
    return payoff.mean(), payoff.std() / math.sqrt(len(total))


@twin
def heston_option(paths, steps, strike=100.0, rate=0.03, kappa=2.0, theta=0.04, xi=0.3, rho=-0.7):
    dt = 1 / steps
    price, variance, total = np.full(paths, 100.0), np.full(paths, theta), np.zeros(paths)
    for _ in range(steps):
        z1, other = np.random.standard_normal(paths), np.random.standard_normal(paths)
        variance = heston_step(price, variance, total, z1, other, dt, rate, kappa, theta, xi, rho)
    return asian_payoff(total, steps, strike, rate)


level_of = part(log_likelihood)


@twin
def metropolis(t, y, samples, rng):
    current = np.array([2.0, 0.7, 0.1])
    level = level_of(current, t, y)
    chain, accepted = np.empty((samples, 3)), 0
    for i in range(samples):
        proposal = current + rng.normal(scale=0.002, size=3)
        proposed = level_of(proposal, t, y)
        if np.log(rng.random()) < proposed - level:
            current, level = proposal, proposed
            accepted += 1
        chain[i] = current
    log.info("accepted %.0f%%", 100 * accepted / samples)
    return chain


@part
def descend(weights, bias, x, y, rate, penalty):
    p = 1 / (1 + np.exp(-(x @ weights + bias)))
    loss = -np.mean(y * np.log(p + 1e-12) + (1 - y) * np.log(1 - p + 1e-12))
    weights -= rate * (x.T @ (p - y) / len(y) + penalty * weights)
    return bias - rate * np.mean(p - y), loss


@twin
def logistic(model, x, y):
    model.weights, model.bias, model.losses = np.zeros(x.shape[1]), 0.0, []
    for _ in range(500):
        model.bias, loss = descend(model.weights, model.bias, x, y, model.rate, model.penalty)
        model.losses.append(loss)
        if len(model.losses) > 1 and abs(model.losses[-2] - loss) < model.tolerance:
            break
    return model


@part
def adam_step(weights, gradient, m, v, t, rate, beta1, beta2):
    m = beta1 * m + (1 - beta1) * gradient
    v = beta2 * v + (1 - beta2) * gradient**2
    weights -= rate * (m / (1 - beta1**t)) / (np.sqrt(v / (1 - beta2**t)) + 1e-8)
    return m, v


@twin
def adam(state, weights, gradient):
    if state.m is None:
        state.m, state.v = np.zeros_like(weights), np.zeros_like(weights)
    state.t += 1
    state.m, state.v = adam_step(
        weights, gradient, state.m, state.v, state.t, state.rate, state.beta1, state.beta2
    )
