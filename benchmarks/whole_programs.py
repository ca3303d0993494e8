"""Programs as scientists write them: with progress bars, logs, checks, state and random numbers.

They were written before any was tried under `jit`. None is dropped or changed for its result.

`PROGRAMS` maps each name to its function, and to one that makes its arguments from a `scale`, which
is 1 in the benchmark. A method gets its instance as the first.
"""

import logging
import math
import time

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats
from tqdm import tqdm, trange

from benchmarks.registry import Programs

log = logging.getLogger(__name__)
PROGRAMS = Programs()
program = PROGRAMS.add


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=[int(size) for size in shape])


def uniform(low, high, *shape, seed=0):
    return np.random.default_rng(seed).uniform(low, high, [int(size) for size in shape])


def bump(n):
    x = np.linspace(-1, 1, int(n))
    return np.exp(-20 * (x[:, None] ** 2 + (x - 0.2) ** 2))


# Solvers


@program(lambda scale: (bump(160 * scale),))
def poisson_jacobi(source, tolerance=4e-3, max_iterations=1000):
    h = 1 / (len(source) - 1)
    u = np.zeros_like(source)
    for iteration in tqdm(range(max_iterations), desc="Jacobi"):
        new = u.copy()
        new[1:-1, 1:-1] = 0.25 * (
            u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] + h**2 * source[1:-1, 1:-1]
        )
        change = np.abs(new - u).max() / np.abs(new).max()
        u = new
        if change < tolerance:
            print(f"converged after {iteration} iterations")
            break
    else:
        raise RuntimeError("no convergence")
    return u, iteration


def helmholtz(u, shift):
    result = (4 + shift) * u
    result[1:] -= u[:-1]
    result[:-1] -= u[1:]
    result[:, 1:] -= u[:, :-1]
    result[:, :-1] -= u[:, 1:]
    return result


@program(lambda scale: (normal(256 * scale, 256 * scale), 0.1))
def conjugate_gradient(b, shift, tolerance=1e-6):
    x = np.zeros_like(b)
    r = b - helmholtz(x, shift)
    p = r.copy()
    rr = np.sum(r * r)
    residuals = [math.sqrt(rr)]
    while residuals[-1] > tolerance * residuals[0]:
        ap = helmholtz(p, shift)
        alpha = rr / np.sum(p * ap)
        x += alpha * p
        r -= alpha * ap
        rr, previous = np.sum(r * r), rr
        p = r + rr / previous * p
        residuals.append(math.sqrt(rr))
        log.debug("iteration %d: residual %.3e", len(residuals), residuals[-1])
    return x, residuals


def rusanov(q, flux, speed):
    fastest = np.maximum(speed[1:], speed[:-1])
    return 0.5 * (flux[1:] + flux[:-1]) - 0.5 * fastest * (q[1:] - q[:-1])


def dam(n):
    x = np.linspace(0, 1, int(n))
    return np.where(x < 0.5, 2.0, 1.0), np.zeros_like(x)


@program(lambda scale: (*dam(20_000 * scale), 0.001))
def shallow_water(h, hu, end, g=9.81, cfl=0.8):
    dx = 1 / len(h)
    t, steps, snapshots = 0.0, 0, []
    while t < end:
        assert np.all(h > 0), "the bed is dry"
        u = hu / h
        speed = np.abs(u) + np.sqrt(g * h)
        dt = min(cfl * dx / speed.max(), end - t)
        mass = rusanov(h, hu, speed)
        momentum = rusanov(hu, hu * u + 0.5 * g * h**2, speed)
        h[1:-1] -= dt / dx * np.diff(mass)
        hu[1:-1] -= dt / dx * np.diff(momentum)
        t += dt
        steps += 1
        if steps % 25 == 0:
            snapshots.append((t, h.copy()))
    return steps, snapshots


def laplacian(z):
    return np.roll(z, 1, 0) + np.roll(z, -1, 0) + np.roll(z, 1, 1) + np.roll(z, -1, 1) - 4 * z


@program(lambda scale: (1 - bump(128 * scale) / 2, bump(128 * scale) / 4, 150))
def gray_scott(u, v, steps, feed=0.035, kill=0.06):
    start = time.perf_counter()
    progress = trange(steps)
    for step in progress:
        reaction = u * v * v
        u += 0.16 * laplacian(u) - reaction + feed * (1 - u)
        v += 0.08 * laplacian(v) + reaction - (feed + kill) * v
        if step % 50 == 0:
            if not np.isfinite(v).all():
                raise FloatingPointError(f"unstable at step {step}")
            progress.set_postfix(mean=v.mean())
    print(f"{steps} steps in {time.perf_counter() - start:.2f} s")


def gravity(position, mass, softening=0.1):
    offset = position[None, :, :] - position[:, None, :]
    inverse = 1 / np.sqrt((offset**2).sum(axis=-1) + softening**2)
    acceleration = (offset * (mass * inverse**3)[:, :, None]).sum(axis=1)
    return acceleration, -0.5 * np.sum(mass[:, None] * mass * inverse)


@program(
    lambda scale: (
        normal(150 * scale, 3),
        0.3 * normal(150 * scale, 3, seed=1),
        uniform(0.001, 0.01, 150 * scale),
        30,
    )
)
def n_body(position, velocity, mass, steps, dt=0.01):
    acceleration, _ = gravity(position, mass)
    energies = []
    for step in range(steps):
        velocity += 0.5 * dt * acceleration
        position += dt * velocity
        acceleration, potential = gravity(position, mass)
        velocity += 0.5 * dt * acceleration
        energies.append(potential + 0.5 * np.sum(mass[:, None] * velocity**2))
        log.info("step %d: energy %.6f", step, energies[-1])
    return np.array(energies)


def black_scholes(spot, strike, years, rate, volatility):
    spread = volatility * np.sqrt(years)
    d1 = (np.log(spot / strike) + (rate + 0.5 * volatility**2) * years) / spread
    discounted = strike * np.exp(-rate * years)
    price = spot * stats.norm.cdf(d1) - discounted * stats.norm.cdf(d1 - spread)
    return price, spot * stats.norm.pdf(d1) * np.sqrt(years)


def quotes(n):
    market = 100.0, uniform(85, 115, n), uniform(0.5, 2, n, seed=1), 0.03
    return black_scholes(*market, uniform(0.15, 0.5, n, seed=2))[0], *market


@program(lambda scale: quotes(50_000 * scale))
def implied_volatility(quoted, spot, strike, years, rate):
    if np.any(quoted <= 0):
        raise ValueError("prices must be positive")
    volatility = np.full_like(quoted, 0.3)
    for _ in range(50):
        price, vega = black_scholes(spot, strike, years, rate, volatility)
        error = price - quoted
        if np.max(np.abs(error)) < 1e-8:
            break
        volatility = np.clip(volatility - error / vega, 0.01, 3.0)
    return volatility


def runge_kutta(slope, y, dt):
    while True:
        k1 = slope(y)
        k2 = slope(y + dt / 2 * k1)
        k3 = slope(y + dt / 2 * k2)
        k4 = slope(y + dt * k3)
        y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        yield y


@program(lambda scale: (uniform(-2, 2, 2, 5000 * scale), 0.8))
def damped_pendulums(state, damping):
    def slope(y):
        angle, speed = y
        return np.array([speed, -np.sin(angle) - damping * speed])

    for step, y in enumerate(runge_kutta(slope, state, 0.1)):
        energy = 0.5 * y[1] ** 2 + 1 - np.cos(y[0])
        if energy.mean() < 0.01:
            return step, y


# Monte Carlo


@program(lambda scale: (int(20_000 * scale), 50))
def heston_option(paths, steps, strike=100.0, rate=0.03, kappa=2.0, theta=0.04, xi=0.3, rho=-0.7):
    dt = 1 / steps
    price, variance, total = np.full(paths, 100.0), np.full(paths, theta), np.zeros(paths)
    for _ in range(steps):
        z1 = np.random.standard_normal(paths)
        z2 = rho * z1 + math.sqrt(1 - rho**2) * np.random.standard_normal(paths)
        price *= np.exp((rate - 0.5 * variance) * dt + np.sqrt(variance * dt) * z1)
        variance += kappa * (theta - variance) * dt + xi * np.sqrt(variance * dt) * z2
        variance = np.maximum(variance, 0)
        total += price
    payoff = math.exp(-rate) * np.maximum(total / steps - strike, 0)
    return payoff.mean(), payoff.std() / math.sqrt(paths)


@program(lambda scale: (2 * int(64 * scale), 0.42, 40))
def ising(n, beta, sweeps, seed=0):
    rng = np.random.default_rng(seed)
    spins = rng.choice([-1, 1], size=(n, n))
    black = np.add.outer(np.arange(n), np.arange(n)) % 2 == 0
    magnetization = []
    for _ in trange(sweeps):
        for colour in (black, ~black):
            cost = 2 * spins * (laplacian(spins) + 4 * spins)
            flips = colour & (rng.random((n, n)) < np.exp(-beta * cost))
            spins[flips] *= -1
        magnetization.append(abs(spins.mean()))
    return spins, np.mean(magnetization[sweeps // 2 :])


def log_likelihood(parameters, t, y):
    amplitude, decay, noise = parameters
    residual = (y - amplitude * np.exp(-decay * t)) / noise
    return -2.5 * np.sum(np.log1p(residual**2 / 4)) - len(t) * np.log(noise)


def decay_curve(n):
    t = np.linspace(0, 5, int(n))
    return t, 2 * np.exp(-0.7 * t) + 0.1 * normal(n)


@program(lambda scale: (*decay_curve(10_000 * scale), 300, np.random.default_rng(0)))
def metropolis(t, y, samples, rng):
    current = np.array([2.0, 0.7, 0.1])
    level = log_likelihood(current, t, y)
    chain, accepted = np.empty((samples, 3)), 0
    for i in range(samples):
        proposal = current + rng.normal(scale=0.002, size=3)
        proposed = log_likelihood(proposal, t, y)
        if np.log(rng.random()) < proposed - level:
            current, level = proposal, proposed
            accepted += 1
        chain[i] = current
    log.info("accepted %.0f%%", 100 * accepted / samples)
    return chain


# Models


def labelled_points(n, features):
    x = normal(n, features)
    return x, (x @ np.linspace(-1, 1, features) + normal(n, seed=1) > 0).astype(float)


class LogisticRegression:
    def __init__(self, rate=1.0, penalty=1e-3, tolerance=3e-4):
        self.rate, self.penalty, self.tolerance = rate, penalty, tolerance

    @program(lambda scale: (LogisticRegression(), *labelled_points(30_000 * scale, 8)), "logistic")
    def fit(self, x, y):
        self.weights, self.bias, self.losses = np.zeros(x.shape[1]), 0.0, []
        for _ in range(500):
            p = 1 / (1 + np.exp(-(x @ self.weights + self.bias)))
            loss = -np.mean(y * np.log(p + 1e-12) + (1 - y) * np.log(1 - p + 1e-12))
            self.weights -= self.rate * (x.T @ (p - y) / len(y) + self.penalty * self.weights)
            self.bias -= self.rate * np.mean(p - y)
            self.losses.append(loss)
            if len(self.losses) > 1 and abs(self.losses[-2] - loss) < self.tolerance:
                break
        return self


def clusters(n, k, features):
    return normal(n, features) + 4 * normal(k, features, seed=1)[np.arange(int(n)) % k]


class KMeans:
    def __init__(self, k, seed=0):
        self.k, self.rng = k, np.random.default_rng(seed)

    @program(lambda scale: (KMeans(6), clusters(8000 * scale, 6, 4)), "k_means")
    def fit(self, x, max_iterations=15):
        self.centres = x[self.rng.choice(len(x), self.k, replace=False)]
        for self.iterations in range(max_iterations):
            distances = np.linalg.norm(x[:, None, :] - self.centres, axis=2)
            self.labels = distances.argmin(axis=1)
            centres = np.array([x[self.labels == j].mean(axis=0) for j in range(self.k)])
            if np.allclose(centres, self.centres):
                break
            self.centres = centres
        self.inertia = float(np.sum(distances.min(axis=1) ** 2))
        return self


class GaussianMixture:
    def __init__(self, means):
        self.means = np.array(means)
        self.variances = np.ones(len(means))
        self.weights = np.full(len(means), 1 / len(means))

    def expect(self, x):
        density = np.exp(-0.5 * (x[:, None] - self.means) ** 2 / self.variances)
        density *= self.weights / np.sqrt(2 * np.pi * self.variances)
        total = density.sum(axis=1, keepdims=True)
        return density / total, np.log(total).mean()

    def maximize(self, x, shares):
        counts = shares.sum(axis=0)
        self.weights = counts / len(x)
        self.means = (shares * x[:, None]).sum(axis=0) / counts
        self.variances = (shares * (x[:, None] - self.means) ** 2).sum(axis=0) / counts

    @program(
        lambda scale: (GaussianMixture([-2.0, 0.5, 3.0]), clusters(20_000 * scale, 3, 1)[:, 0]),
        "mixture",
    )
    def fit(self, x, tolerance=1e-5):
        previous = -np.inf
        for iteration in range(20):
            shares, score = self.expect(x)
            self.maximize(x, shares)
            log.debug("iteration %d: %f", iteration, score)
            if score - previous < tolerance:
                break
            previous = score
        return score


class Adam:
    def __init__(self, rate=1e-3, beta1=0.9, beta2=0.999):
        self.rate, self.beta1, self.beta2 = rate, beta1, beta2
        self.m, self.v, self.t = None, None, 0

    @program(lambda scale: in_training(300_000 * scale), "adam")
    def update(self, weights, gradient):
        if self.m is None:
            self.m, self.v = np.zeros_like(weights), np.zeros_like(weights)
        self.t += 1
        self.m = self.beta1 * self.m + (1 - self.beta1) * gradient
        self.v = self.beta2 * self.v + (1 - self.beta2) * gradient**2
        m_hat = self.m / (1 - self.beta1**self.t)
        v_hat = self.v / (1 - self.beta2**self.t)
        weights -= self.rate * m_hat / (np.sqrt(v_hat) + 1e-8)


def in_training(n):
    optimizer, weights = Adam(), normal(n)
    for seed in range(1, 4):
        optimizer.update(weights, normal(n, seed=seed))
    return optimizer, weights, normal(n, seed=4)


class RunningMoments:
    def __init__(self, shape):
        self.count, self.mean, self.squares = 0, np.zeros(shape), np.zeros(shape)

    @program(lambda scale: (RunningMoments((64, 64)), normal(64, 64)), "running_moments")
    def update(self, frame):
        assert frame.shape == self.mean.shape
        if np.isnan(frame).any():
            raise ValueError("the frame has gaps")
        self.count += 1
        delta = frame - self.mean
        self.mean += delta / self.count
        self.squares += delta * (frame - self.mean)


class Network:
    def __init__(self, inputs, hidden):
        self.parameters = {
            "w1": normal(inputs, hidden) / math.sqrt(inputs),
            "b1": np.zeros(hidden),
            "w2": normal(hidden, seed=1) / math.sqrt(hidden),
        }
        self.history = {"loss": []}

    def gradients(self, x, y):
        p = self.parameters
        hidden = np.tanh(x @ p["w1"] + p["b1"])
        error = hidden @ p["w2"] - y
        back = np.outer(error, p["w2"]) * (1 - hidden**2) / len(x)
        slopes = {"w1": x.T @ back, "b1": back.sum(axis=0), "w2": hidden.T @ error / len(x)}
        return np.mean(error**2), slopes

    @program(lambda scale: (Network(16, 64), *labelled_points(8192 * scale, 16)), "network")
    def fit(self, x, y, epochs=3, batch=256, rate=0.05):
        for epoch in range(epochs):
            order, losses = np.random.permutation(len(x)), []
            for start in range(0, len(x), batch):
                rows = order[start : start + batch]
                loss, slopes = self.gradients(x[rows], y[rows])
                for name, slope in slopes.items():
                    self.parameters[name] -= rate * slope
                losses.append(loss)
            self.history["loss"].append(np.mean(losses))
            print(f"epoch {epoch}: loss {np.mean(losses):.4f}")


class KalmanFilter:
    """A point with a constant velocity, whose position is measured."""

    def __init__(self, dt=0.1):
        self.f, self.h = np.eye(6) + dt * np.eye(6, k=3), np.eye(3, 6)
        self.q, self.r = 0.01 * np.eye(6), 0.5 * np.eye(3)
        self.x, self.p = np.zeros(6), np.eye(6)

    def predict(self):
        self.x = self.f @ self.x
        self.p = self.f @ self.p @ self.f.T + self.q

    def update(self, z):
        s = self.h @ self.p @ self.h.T + self.r
        gain = self.p @ self.h.T @ np.linalg.inv(s)
        self.x = self.x + gain @ (z - self.h @ self.x)
        self.p = (np.eye(len(self.x)) - gain @ self.h) @ self.p


@program(lambda scale: (KalmanFilter(), normal(300 * scale, 3).cumsum(axis=0)))
def kalman(tracker, measurements):
    track = []
    for z in measurements:
        tracker.predict()
        tracker.update(z)
        track.append(tracker.x[:3])
    return np.array(track)


# Labelled data


def trips(n):
    ranges = {"lat0": (40, 41), "lon0": (-74, -73), "lat1": (40, 41), "lon1": (-74, -73)}
    ranges["minutes"] = 20, 120
    columns = {name: uniform(*ranges[name], n, seed=seed) for seed, name in enumerate(ranges)}
    return pd.DataFrame(columns | {"hour": np.arange(int(n)) % 24})


@program(lambda scale: (trips(200_000 * scale),))
def taxi_speeds(table):
    lat0, lat1 = np.radians(table["lat0"]), np.radians(table["lat1"])
    across = np.radians(table["lon1"] - table["lon0"])
    a = np.sin((lat1 - lat0) / 2) ** 2 + np.cos(lat0) * np.cos(lat1) * np.sin(across / 2) ** 2
    table["km"] = 2 * 6371 * np.arcsin(np.sqrt(a))
    table["speed"] = table["km"] / (table["minutes"] / 60)
    return table.groupby("hour")["speed"].mean()


def weather(n):
    index = pd.date_range("2020-01-01", periods=int(n), freq="min")
    return pd.Series(uniform(80, 105, n), index), pd.Series(uniform(40, 95, n, seed=1), index)


@program(lambda scale: weather(300_000 * scale))
def heat_index(t, humidity):
    index = -42.379 + 2.04901523 * t + 10.14333127 * humidity - 0.22475541 * t * humidity
    index -= 6.83783e-3 * t**2 + 5.481717e-2 * humidity**2
    index += 1.22874e-3 * t**2 * humidity + 8.5282e-4 * t * humidity**2
    index -= 1.99e-6 * t**2 * humidity**2
    return ((index - 32) / 1.8).rename("heat_index")


def atmosphere(n):
    axes = {"level": np.linspace(1000, 300, 12), "lat": np.linspace(-89, 89, int(n))}
    axes["lon"] = np.linspace(0, 358, 2 * int(n))
    shape = [len(axis) for axis in axes.values()]
    fields = {"t": uniform(250, 300, *shape), "q": uniform(1e-4, 1e-2, *shape, seed=1)}
    return xr.Dataset({name: (list(axes), x) for name, x in fields.items()}, axes)


@program(lambda scale: (atmosphere(120 * scale),))
def equivalent_temperature(air):
    ratio = air.q / (1 - air.q)
    vapour = air.level * ratio / (0.622 + ratio)
    condensation = 2840 / (3.5 * np.log(air.t) - np.log(vapour) - 4.805) + 55
    theta = air.t * (1000 / air.level) ** (0.2854 * (1 - 0.28 * ratio))
    theta_e = theta * np.exp((3376 / condensation - 2.54) * ratio * (1 + 0.81 * ratio))
    theta_e.attrs["units"] = "K"
    return theta_e, theta_e.mean("lon")
