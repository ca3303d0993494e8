"""The pipelines as NumPy code, which is also what `fw.jit` gets, and their arguments."""

import numpy as np

BINS, GROUPS, WINDOW = 256, 1000, 20


def drawdown(returns):
    wealth = np.cumprod(1 + returns)
    return (1 - wealth / np.maximum.accumulate(wealth)).max()


def price_paths(noise):
    return 100 * np.exp(np.cumsum(0.0002 + 0.01 * noise, axis=1))


def moving_average(x):
    totals = np.cumsum(x * x)
    return np.sqrt((totals[WINDOW:] - totals[:-WINDOW]) / WINDOW)


def integral_image(pixels):
    return np.cumsum(np.cumsum(pixels, axis=1), axis=0)


def composite_rays(density, colour):
    absorbed = 1 - np.exp(-0.01 * density)
    return (np.cumprod(1 - absorbed, axis=1) * absorbed * colour).sum(axis=1)


def group_means(labels, x):
    totals = np.bincount(labels, np.log1p(x), GROUPS)
    return totals / np.bincount(labels, minlength=GROUPS)


def radial_histogram(x, y):
    return np.histogram(np.sqrt(x * x + y * y), BINS, (0.0, 4.0))[0]


def equalize(pixels):
    cdf = np.cumsum(np.bincount(pixels.ravel(), minlength=BINS))
    return (cdf / pixels.size)[pixels]


def deposit_charge(positions, charges):
    cells, density = positions.astype(np.int64), np.zeros(GROUPS + 1)
    np.add.at(density, cells, charges * (1 + cells - positions))
    np.add.at(density, cells + 1, charges * (positions - cells))
    return density


def pass_messages(features, sources, targets, weights):
    totals = np.zeros_like(features)
    np.add.at(totals, targets, features[sources] * weights[:, None])
    return np.maximum(totals, 0)


def select_events(x, y):
    energy = x * x + y * y
    return np.log(energy[energy > 1.4])


def zero_crossings(x):
    return np.flatnonzero(x[1:] * x[:-1] < 0)


def sample_categories(weights, draws):
    cdf = np.cumsum(weights)
    return np.searchsorted(cdf, draws * cdf[-1])


def calibrate(x, knots, heights):
    return np.interp(np.abs(x), knots, heights) * np.sign(x)


def arguments(name, count):
    """For about `count` elements."""
    rng, side = np.random.default_rng(0), int(count**0.5)

    def normal(*shape, dtype=np.float64):
        return rng.standard_normal(shape or count, dtype)

    def pixels():
        return rng.integers(BINS, size=(side, side), dtype=np.uint8)

    nodes, edges = count // 256, count // 32
    return {
        "drawdown": lambda: [normal() * 0.001],
        "price_paths": lambda: [normal(count // 250, 250)],
        "moving_average": lambda: [normal()],
        "integral_image": lambda: [pixels().astype(np.float32) / 256],
        "composite_rays": lambda: [abs(normal(count // 64, 64, dtype="f4")) for _ in range(2)],
        "group_means": lambda: [rng.integers(GROUPS, size=count), rng.random(count)],
        "radial_histogram": lambda: [normal(), normal()],
        "equalize": lambda: [pixels()],
        "deposit_charge": lambda: [rng.random(count) * GROUPS, normal()],
        "pass_messages": lambda: [
            normal(nodes, 64, dtype="f4"),
            *rng.integers(nodes, size=(2, edges)),
            normal(edges, dtype="f4"),
        ],
        "select_events": lambda: [normal(), normal()],
        "zero_crossings": lambda: [normal()],
        "sample_categories": lambda: [rng.random(GROUPS), rng.random(count)],
        "calibrate": lambda: [normal(), np.cumsum(rng.random(100)) / 12, normal(100)],
    }[name]()


NAMES = """drawdown price_paths moving_average integral_image composite_rays group_means
radial_histogram equalize deposit_charge pass_messages select_events zero_crossings
sample_categories calibrate""".split()  # noqa: SIM905
