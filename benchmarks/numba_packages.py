"""Functions with loops that quantecon and librosa compile with numba, from the installed packages.

`FUNCTIONS` maps each name to the place of numba's dispatcher, whose `py_func` is the source, and to
a function of `scale` that makes arguments such as the package passes. The work is about
proportional to `scale`. Most change their arguments.
"""

import numpy as np

from benchmarks.scalar_programs import integers, size, uniform

FUNCTIONS = {}


def arguments_of(place):
    def register(make_arguments):
        FUNCTIONS[make_arguments.__name__] = place, make_arguments
        return make_arguments

    return register


def stochastic(rows, columns, seed=0):
    weights = uniform(rows, columns, seed=seed)
    return weights / weights.sum(axis=1, keepdims=True)


def incomes(n):
    return np.random.default_rng(0).lognormal(size=n)


@arguments_of("quantecon.markov.core:_generate_sample_paths")
def qe_markov_paths(scale):
    """`MarkovChain.simulate`"""
    paths, length = 20, size(10_000, scale)
    out = np.zeros((paths, length), dtype=np.int64)
    return stochastic(50, 50).cumsum(axis=1), integers(50, paths), uniform(paths, length - 1), out


@arguments_of("quantecon.markov.gth_solve:_gth_solve_jit")
def qe_stationary(scale):
    """`MarkovChain.stationary_distributions`"""
    n = size(300, scale, 3)
    return stochastic(n, n), np.zeros(n)


@arguments_of("quantecon.markov.approximation:_fill_tauchen")
def qe_tauchen(scale):
    """`tauchen`"""
    n = size(500, scale, 2)
    x = np.linspace(-0.7, 0.7, n)
    return x, np.zeros((n, n)), n, 0.9, 0.1, 0.7 / (n - 1)


@arguments_of("quantecon.markov.utilities:_s_wise_max_argmax")
def qe_bellman_max(scale):
    """`DiscreteDP.solve`, with pairs of a state and an action."""
    states, actions = size(20_000, scale), 100
    pointers = np.arange(states + 1) * actions
    outputs = np.zeros(states), np.zeros(states, dtype=np.int64)
    return np.tile(np.arange(actions), states), pointers, uniform(states * actions), *outputs


@arguments_of("quantecon._lss:simulate_linear_model")
def qe_state_space(scale):
    """`LinearStateSpace.simulate`"""
    length = size(100_000, scale)
    return 0.9 * stochastic(6, 6), np.ones(6), uniform(6, length - 1) - 0.5, length


@arguments_of("quantecon._inequality:gini_coefficient")
def qe_gini(scale):
    return (incomes(size(3000, scale, 2)),)


@arguments_of("quantecon._inequality:lorenz_curve")
def qe_lorenz(scale):
    return (incomes(size(100_000, scale)),)


@arguments_of("quantecon._gridtools:simplex_grid")
def qe_simplex_grid(scale):
    return 5, size(50, scale, 4)


@arguments_of("quantecon.quad:_qnwlege1")
def qe_legendre_nodes(scale):
    """`qnwlege`"""
    return size(1500, scale, 2), -1.0, 1.0


@arguments_of("quantecon.optimize.linprog_simplex:solve_tableau")
def qe_simplex_method(scale):
    """`linprog_simplex`, on a packing problem whose slack variables are a feasible basis."""
    rows = size(150, scale, 3)
    columns = 2 * rows
    tableau = np.zeros((rows + 1, columns + rows + 1))
    tableau[:-1] = np.hstack([uniform(rows, columns), np.eye(rows), np.ones((rows, 1))])
    tableau[-1, :columns] = 1 + 0.1 * uniform(columns, seed=1)
    return tableau, columns + np.arange(rows), 10**6, False


@arguments_of("quantecon.game_theory.lemke_howson:_lemke_howson_tbl")
def qe_lemke_howson(scale):
    """`lemke_howson`, on a random game, with a cap on the pivots: their number is erratic."""
    n = 100
    slack, ones = np.eye(n), np.ones((n, 1))
    first = np.hstack([uniform(n, n), slack, ones])
    second = np.hstack([slack, uniform(n, n, seed=1), ones])
    return (first, second), (n + np.arange(n), np.arange(n)), 0, size(2000, scale)


@arguments_of("librosa.sequence:__dtw_calc_accu_cost")
def rosa_dtw(scale):
    """`sequence.dtw`"""
    n = size(800, scale, 2)
    cost, total = uniform(n, n), np.full((n + 1, n + 1), np.inf)
    total[1, 1] = cost[0, 0]
    moves = np.array([[1, 1], [0, 1], [1, 0]], dtype=np.uint32)
    return cost, total, np.zeros(total.shape, np.int32), moves, np.ones(3), np.zeros(3), 1, 1


@arguments_of("librosa.sequence:_viterbi")
def rosa_viterbi(scale):
    """`sequence.viterbi`, which is most of the time of `pyin`."""
    states = 120
    likelihood = stochastic(size(500, scale), states, seed=1)
    return np.log(likelihood), np.log(stochastic(states, states)), np.full(states, -np.log(states))


@arguments_of("librosa.sequence:__rqa_dp")
def rosa_rqa(scale):
    """`sequence.rqa`"""
    n = size(300, scale, 2)
    return uniform(n, n) * (uniform(n, n, seed=1) < 0.2), 1.0, 1.0, True


@arguments_of("librosa.core.audio:__lpc")
def rosa_lpc(scale):
    """`lpc`"""
    order = 16
    signal = np.convolve(uniform(size(100_000, scale) + order) - 0.5, [1, 0.8, 0.3])
    coefficients = np.eye(1, order + 1)[0]
    tiny = np.finfo(float).tiny
    return signal, order, coefficients, coefficients.copy(), np.zeros(1), np.zeros(1), tiny


@arguments_of("librosa.core.spectrum:__overlap_add")
def rosa_overlap_add(scale):
    """`istft`, and so `griffinlim`."""
    count, length, hop = size(1300, scale), 2048, 512
    frames = uniform(count, length).astype(np.float32).T
    return np.zeros(length + hop * (count - 1), np.float32), frames, hop


@arguments_of("librosa.filters:__window_ss_fill")
def rosa_window_sum(scale):
    """`filters.window_sumsquare`, in `istft`."""
    count, length, hop = size(2600, scale), 2048, 512
    return np.zeros(length + hop * (count - 1), np.float32), np.hanning(length) ** 2, count, hop


@arguments_of("librosa.util.matching:__match_events_helper")
def rosa_match_events(scale):
    """`util.match_events`"""
    n = size(50_000, scale)
    return np.zeros(n, np.int32), uniform(n), uniform(size(10_000, scale), seed=1), True, True
