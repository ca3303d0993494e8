"""Functions of installed packages, with arguments such as their users give them.

They were chosen from their source, before any was tried under `jit`: each spends most of its time
in NumPy calls that are written in Python. None is dropped or changed for its result.

`FUNCTIONS` maps each name to the place of its function, and to one that makes its arguments. A
method gets its instance as the first.
"""

from pkgutil import resolve_name

import numpy as np

FUNCTIONS = {}
SAMPLES = 500_000


def add(name, place, make_arguments):
    FUNCTIONS[name] = place, make_arguments


def new(place, *args, **kwargs):
    return resolve_name(place)(*args, **kwargs)


def uniform(low, high, shape=SAMPLES, seed=0):
    return np.random.default_rng(seed).uniform(low, high, shape)


def residuals(shape=SAMPLES, seed=0):
    """With heavy tails."""
    return np.random.default_rng(seed).standard_t(4, shape)


def counts(mean, shape=SAMPLES):
    return np.random.default_rng(0).poisson(mean, shape)


def pixels(n):
    return np.mgrid[:n, :n].astype(float)


def gray(n=768, seed=0):
    """Blobs and noise, from 0 to 1."""
    y, x = pixels(n) / n
    blobs = 0.5 + 0.35 * np.tanh(4 * np.sin(9 * x) * np.cos(7 * y))
    return np.clip(blobs + np.random.default_rng(seed).normal(0, 0.05, (n, n)), 0, 1)


def colour(n=384, seed=0):
    red, green, blue = (gray(n, 3 * seed + channel) for channel in range(3))
    return np.stack([red, green.T, blue[::-1]], axis=-1)


def converted(conversion, seed=0):
    return new(f"skimage.color:{conversion}", colour(seed=seed))


def two_labs():
    return converted("rgb2lab"), converted("rgb2lab", seed=1)


def regression(model):
    x = np.column_stack([np.ones(200_000), uniform(-1, 1, (200_000, 5))])
    weights = np.linspace(-0.5, 0.5, 6)
    y = uniform(0, 1, len(x), seed=1) < 1 / (1 + np.exp(-x @ weights))
    return new(f"statsmodels.discrete.discrete_model:{model}", y.astype(float), x), weights


def sky_positions(seed):
    return uniform(0, 2 * np.pi, 200_000, seed), np.arcsin(uniform(-1, 1, 200_000, seed + 1))


def light_curve():
    t = np.sort(uniform(0, 100, 400))
    return t, np.sin(2 * np.pi * t / 3.7) + 0.1 * residuals(400)


def naive_bayes():
    x = residuals((40_000, 20))
    return new("sklearn.naive_bayes:GaussianNB").fit(x, np.arange(len(x)) % 5), x


# scikit-image

add("rgb2hsv", "skimage.color:rgb2hsv", lambda: (colour(),))
add("hsv2rgb", "skimage.color:hsv2rgb", lambda: (converted("rgb2hsv"),))
add("rgb2lab", "skimage.color:rgb2lab", lambda: ((colour() * 255).astype(np.uint8),))
add("xyz2luv", "skimage.color:xyz2luv", lambda: (converted("rgb2xyz"),))
add("deltaE_ciede2000", "skimage.color:deltaE_ciede2000", two_labs)
add("deltaE_cmc", "skimage.color:deltaE_cmc", two_labs)
add("adjust_sigmoid", "skimage.exposure:adjust_sigmoid", lambda: (gray(),))
add(
    "rescale_intensity",
    "skimage.exposure:rescale_intensity",
    lambda: ((gray() * 4095).astype(np.uint16),),
)
add("psnr", "skimage.metrics:peak_signal_noise_ratio", lambda: (gray(), gray(seed=1)))
add("tv_chambolle", "skimage.restoration:denoise_tv_chambolle", lambda: (gray(256),))
add("chan_vese", "skimage.segmentation:chan_vese", lambda: (gray(192), 0.25, 1.0, 1.0, 1e-3, 30))
add("random_noise", "skimage.util:random_noise", lambda: (gray(), "speckle", 0))
add("gabor_kernel", "skimage.filters:gabor_kernel", lambda: (0.05, 0.6))
add(
    "hessian_eigvals",
    "skimage.feature:hessian_matrix_eigvals",
    lambda: ([residuals((512, 512), seed) for seed in range(3)],),
)

# statsmodels

NORMS, FAMILIES = "statsmodels.robust.norms", "statsmodels.genmod.families"
add("tukey_rho", f"{NORMS}:TukeyBiweight.rho", lambda: (new(f"{NORMS}:TukeyBiweight"), residuals()))
add("hampel_rho", f"{NORMS}:Hampel.rho", lambda: (new(f"{NORMS}:Hampel"), residuals()))
add("huber_weights", f"{NORMS}:HuberT.weights", lambda: (new(f"{NORMS}:HuberT"), residuals()))
add(
    "huber_scale",
    "statsmodels.robust.scale:HuberScale.__call__",
    lambda: (new("statsmodels.robust.scale:HuberScale"), 99_995, 100_000, residuals(100_000)),
)
add(
    "poisson_deviance",
    f"{FAMILIES}:Poisson.deviance",
    lambda: (new(f"{FAMILIES}:Poisson"), counts(3).astype(float), uniform(1, 5)),
)
add(
    "gamma_loglike",
    f"{FAMILIES}:Gamma.loglike_obs",
    lambda: (new(f"{FAMILIES}:Gamma"), uniform(0.1, 9), uniform(1, 5, seed=1)),
)
add(
    "logit_loglike",
    "statsmodels.discrete.discrete_model:Logit.loglike",
    lambda: regression("Logit"),
)
add("durbin_watson", "statsmodels.stats.stattools:durbin_watson", lambda: (residuals(),))
add("jarque_bera", "statsmodels.stats.stattools:jarque_bera", lambda: (residuals(),))
add(
    "rmspe",
    "statsmodels.tools.eval_measures:rmspe",
    lambda: (counts(5).astype(float), uniform(3, 7)),
)
add(
    "frank_copula",
    "statsmodels.distributions.copula.api:FrankCopula.pdf",
    lambda: (
        new("statsmodels.distributions.copula.api:FrankCopula", 2.0),
        uniform(0, 1, (200_000, 2)),
    ),
)

# astropy

MODELS = "astropy.modeling.models"
add("biweight_midvariance", "astropy.stats:biweight_midvariance", lambda: (residuals(200_000),))
add(
    "circcorrcoef",
    "astropy.stats:circcorrcoef",
    lambda: (uniform(0, 3, 200_000), uniform(0, 3, 200_000) + uniform(0, 1, 200_000, seed=1)),
)
add("binom_interval", "astropy.stats:binom_conf_interval", lambda: (counts(5), counts(5) + 20))
add(
    "gaussian2d_deriv",
    f"{MODELS}:Gaussian2D.fit_deriv",
    lambda: (*pixels(384), 3.0, 190.0, 200.0, 40.0, 25.0, 0.5),
)
add(
    "sersic2d",
    f"{MODELS}:Sersic2D.evaluate",
    lambda: (*pixels(512), 1.0, 60.0, 4.0, 250.5, 260.5, 0.4, 1.0),
)
add(
    "angular_separation",
    "astropy.coordinates:angular_separation",
    lambda: (*sky_positions(0), *sky_positions(2)),
)
add(
    "lombscargle",
    "astropy.timeseries.periodograms.lombscargle.implementations:lombscargle_slow",
    lambda: (*light_curve(), uniform(0.05, 0.2, 400), np.linspace(0.01, 2, 1000)),
)
add(
    "asinh_stretch",
    "astropy.visualization:AsinhStretch.__call__",
    lambda: (new("astropy.visualization:AsinhStretch"), gray()),
)

# SciPy and scikit-learn

add("gausspulse", "scipy.signal:gausspulse", lambda: (np.linspace(-1, 1, SAMPLES), 5))
add("sawtooth", "scipy.signal:sawtooth", lambda: (np.linspace(0, 100, SAMPLES), 0.5))
add("softmax", "scipy.special:softmax", lambda: (residuals((2000, 500)), 1))
add(
    "rbf_kernel",
    "sklearn.metrics.pairwise:rbf_kernel",
    lambda: (residuals((1000, 10)), residuals((800, 10), seed=1)),
)
add("gaussian_nb", "sklearn.naive_bayes:GaussianNB.predict_joint_log_proba", naive_bayes)
