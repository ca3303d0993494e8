"""Each pipeline as loops fused by hand. Those whose iterations are independent use every thread."""

import numba
import numpy as np
from numba import prange

from benchmarks.pipelines.for_numpy import BINS, GROUPS, WINDOW

serial, parallel = numba.njit, numba.njit(parallel=True)


@serial
def drawdown(returns):
    wealth, peak, worst = 1.0, -np.inf, 0.0
    for change in returns:
        wealth *= 1 + change
        peak = max(peak, wealth)
        worst = max(worst, 1 - wealth / peak)
    return worst


@parallel
def price_paths(noise):
    prices = np.empty_like(noise)
    for path in prange(len(noise)):
        total = 0.0
        for step in range(noise.shape[1]):
            total += 0.0002 + 0.01 * noise[path, step]
            prices[path, step] = 100 * np.exp(total)
    return prices


@serial
def moving_average(x):
    result, total = np.empty(len(x) - WINDOW), (x[:WINDOW] ** 2).sum()
    for at in range(len(result)):
        total += x[at + WINDOW] ** 2 - x[at] ** 2
        result[at] = np.sqrt(total / WINDOW)
    return result


@serial
def integral_image(pixels):
    result, above = np.empty_like(pixels), np.zeros_like(pixels[0])
    for row in range(len(pixels)):
        total = np.float32(0)
        for column in range(pixels.shape[1]):
            total += pixels[row, column]
            above[column] += total
            result[row, column] = above[column]
    return result


@parallel
def composite_rays(density, colour):
    result, one = np.empty(len(density), np.float32), np.float32(1)
    for ray in prange(len(density)):
        light, total = one, np.float32(0)
        for step in range(density.shape[1]):
            absorbed = one - np.exp(np.float32(-0.01) * density[ray, step])
            light *= one - absorbed
            total += light * absorbed * colour[ray, step]
        result[ray] = total
    return result


@serial
def group_means(labels, x):
    totals, counts = np.zeros(GROUPS), np.zeros(GROUPS)
    for at, label in enumerate(labels):
        totals[label] += np.log1p(x[at])
        counts[label] += 1
    return totals / counts


@serial
def radial_histogram(x, y):
    counts = np.zeros(BINS, np.int64)
    for at in range(len(x)):
        radius = np.sqrt(x[at] * x[at] + y[at] * y[at])
        if radius < 4:
            counts[int(radius * (BINS / 4))] += 1
    return counts


@parallel
def equalize(pixels):
    counts, result = np.zeros(BINS, np.int64), np.empty(pixels.shape)
    for pixel in pixels.flat:
        counts[pixel] += 1
    levels = np.cumsum(counts) / pixels.size
    for row in prange(len(pixels)):
        for column in range(pixels.shape[1]):
            result[row, column] = levels[pixels[row, column]]
    return result


@serial
def deposit_charge(positions, charges):
    density = np.zeros(GROUPS + 1)
    for at, position in enumerate(positions):
        cell = int(position)
        density[cell] += charges[at] * (1 + cell - position)
        density[cell + 1] += charges[at] * (position - cell)
    return density


@serial
def pass_messages(features, sources, targets, weights):
    totals = np.zeros_like(features)
    for edge in range(len(sources)):
        source, target, weight = features[sources[edge]], totals[targets[edge]], weights[edge]
        for column in range(len(source)):
            target[column] += source[column] * weight
    return np.maximum(totals, np.float32(0))


@serial
def select_events(x, y):
    result, count = np.empty_like(x), 0
    for at in range(len(x)):
        result[count] = energy = x[at] * x[at] + y[at] * y[at]
        count += energy > 1.4
    return np.log(result[:count])


@serial
def zero_crossings(x):
    result, count = np.empty(len(x), np.int64), 0
    for at in range(len(x) - 1):
        result[count] = at
        count += x[at + 1] * x[at] < 0
    return result[:count]


@parallel
def sample_categories(weights, draws):
    cdf, result = np.cumsum(weights), np.empty(len(draws), np.int64)
    for at in prange(len(draws)):
        result[at] = np.searchsorted(cdf, draws[at] * cdf[-1])
    return result


@parallel
def calibrate(x, knots, heights):
    result = np.empty_like(x)
    for at in prange(len(x)):
        size = min(max(abs(x[at]), knots[0]), knots[-1])
        left = min(np.searchsorted(knots, size, "right"), len(knots) - 1) - 1
        slope = (heights[left + 1] - heights[left]) / (knots[left + 1] - knots[left])
        result[at] = (heights[left] + slope * (size - knots[left])) * np.sign(x[at])
    return result
