"""The pipelines in PyTorch."""

import torch

from benchmarks.pipelines.for_numpy import BINS, GROUPS, WINDOW


def drawdown(returns):
    wealth = (1 + returns).cumprod(0)
    return (1 - wealth / wealth.cummax(0).values).max()


def price_paths(noise):
    return 100 * (0.0002 + 0.01 * noise).cumsum(1).exp()


def moving_average(x):
    totals = (x * x).cumsum(0)
    return ((totals[WINDOW:] - totals[:-WINDOW]) / WINDOW).sqrt()


def integral_image(pixels):
    return pixels.cumsum(1).cumsum(0)


def composite_rays(density, colour):
    absorbed = 1 - (-0.01 * density).exp()
    return ((1 - absorbed).cumprod(1) * absorbed * colour).sum(1)


def group_means(labels, x):
    return torch.bincount(labels, x.log1p(), GROUPS) / torch.bincount(labels, minlength=GROUPS)


def radial_histogram(x, y):
    return torch.histc((x * x + y * y).sqrt(), BINS, 0, 4)


def equalize(pixels):
    cdf = torch.bincount(pixels.ravel(), minlength=BINS).cumsum(0)
    return (cdf.double() / pixels.numel())[pixels.int()]


def deposit_charge(positions, charges):
    cells = positions.long()
    density = positions.new_zeros(GROUPS + 1)
    density = density.scatter_add(0, cells, charges * (1 + cells - positions))
    return density.scatter_add(0, cells + 1, charges * (positions - cells))


def pass_messages(features, sources, targets, weights):
    messages = features[sources] * weights[:, None]
    return torch.zeros_like(features).index_add(0, targets, messages).relu()


def select_events(x, y):
    energy = x * x + y * y
    return energy[energy > 1.4].log()


def zero_crossings(x):
    return (x[1:] * x[:-1] < 0).nonzero()[:, 0]


def sample_categories(weights, draws):
    cdf = weights.cumsum(0)
    return torch.searchsorted(cdf, draws * cdf[-1])


def calibrate(x, knots, heights):
    size = x.abs().clamp(knots[0], knots[-1])
    left = torch.searchsorted(knots, size, right=True).clamp(max=len(knots) - 1) - 1
    slope = (heights.diff() / knots.diff())[left]
    return (heights[left] + slope * (size - knots[left])) * x.sign()
