"""Fits a mixture of Gaussians with diagonal covariances, by expectation-maximization.

python examples/gaussian_mixture.py [POINTS]
"""

import sys

import numpy as np
from race import race

import fusewright as fw

COMPONENTS = 8
FEATURES = 16


def responsibilities(points, weights, means, variances):
    distances = ((points[:, None, :] - means) ** 2 / variances).sum(axis=2)
    scores = np.log(weights) - 0.5 * (distances + np.log(2 * np.pi * variances).sum(axis=1))
    likelihoods = np.exp(scores - scores.max(axis=1, keepdims=True))
    return likelihoods / likelihoods.sum(axis=1, keepdims=True)


@fw.jit(strict=True)
def step(points, weights, means, variances):
    shares = responsibilities(points, weights, means, variances)
    counts = shares.sum(axis=0)
    means = shares.T @ points / counts[:, None]
    squares = np.einsum("nk,nkd->kd", shares, (points[:, None, :] - means) ** 2)
    return points, counts / len(points), means, np.clip(squares / counts[:, None], 1e-6, None)


def main(count=100_000):
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 3, (COMPONENTS, FEATURES))
    points = centres[rng.integers(COMPONENTS, size=count)] + rng.normal(size=(count, FEATURES))
    guess = centres + rng.normal(size=centres.shape)
    start = points, np.full(COMPONENTS, 1 / COMPONENTS), guess, np.ones_like(guess)
    _, _, means, _ = race(step, start, 10)
    print(f"Largest error in a fitted mean: {np.abs(means - centres).max():.3f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
