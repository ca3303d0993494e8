"""The pipelines in JAX. It cannot compile the two whose results have no fixed size."""

import jax
import jax.numpy as jnp

from benchmarks.pipelines.for_numpy import BINS, GROUPS, WINDOW

jax.config.update("jax_enable_x64", True)


def drawdown(returns):
    wealth = jnp.cumprod(1 + returns)
    return (1 - wealth / jax.lax.cummax(wealth)).max()


def price_paths(noise):
    return 100 * jnp.exp(jnp.cumsum(0.0002 + 0.01 * noise, 1))


def moving_average(x):
    totals = jnp.cumsum(x * x)
    return jnp.sqrt((totals[WINDOW:] - totals[:-WINDOW]) / WINDOW)


def integral_image(pixels):
    return pixels.cumsum(1).cumsum(0)


def composite_rays(density, colour):
    absorbed = 1 - jnp.exp(-0.01 * density)
    return (jnp.cumprod(1 - absorbed, 1) * absorbed * colour).sum(1)


def group_means(labels, x):
    return jnp.bincount(labels, jnp.log1p(x), length=GROUPS) / jnp.bincount(labels, length=GROUPS)


def radial_histogram(x, y):
    places = (jnp.sqrt(x * x + y * y) * (BINS / 4)).astype(int)
    return jnp.zeros(BINS, int).at[places].add(1, mode="drop")


def equalize(pixels):
    return (jnp.bincount(pixels.ravel(), length=BINS).cumsum() / pixels.size)[pixels]


def deposit_charge(positions, charges):
    cells = positions.astype(int)
    density = jnp.zeros(GROUPS + 1).at[cells].add(charges * (1 + cells - positions))
    return density.at[cells + 1].add(charges * (positions - cells))


def pass_messages(features, sources, targets, weights):
    totals = jnp.zeros_like(features).at[targets].add(features[sources] * weights[:, None])
    return jnp.maximum(totals, 0)


def sample_categories(weights, draws):
    cdf = weights.cumsum()
    return jnp.searchsorted(cdf, draws * cdf[-1])


def calibrate(x, knots, heights):
    return jnp.interp(jnp.abs(x), knots, heights) * jnp.sign(x)
