"""Recipes for the functions that are formulas of several ops, such as `gradient` and `cov`."""

from tests.fuzz.differential.recipes import REAL, Line, any_axis, maybe, partner, pick, scalar
from tests.fuzz.statements import require


def exact_formula(rng, variables):
    """These round as NumPy does, at each step."""
    a = pick(rng, variables, REAL, rank=1)
    b, axis = pick(rng, variables, REAL, rank=1), any_axis(rng, a)
    alike = f"np.broadcast_to({partner(rng, variables, a, REAL)}, {a}.shape)"
    grid = f"np.arange({a}.shape[{axis}]) ** {rng.choice([1, 2])}"
    spacing = rng.choice(["", "0.5, ", "s1, ", f"{grid}, "])
    corner = f"{b}[{', '.join([':2'] * b.ndim)}]"
    forms = [
        *[f"np.gradient({a}, {spacing}axis={axis}{maybe(rng, ', edge_order=2')})"] * 2,
        f"np.cross({a}[..., :3], {alike}[..., -3:]{maybe(rng, ', axisc=0')})",
        f"np.polyval({rng.choice([f'{b}.ravel()[:4]', '[2, -1, 0.5]'])}, {a})",
        f"np.polynomial.polynomial.polyval({a}, {b}.ravel()[:3])",
        f"np.kron({', '.join(rng.sample([a.name, corner], 2))})",
        f"np.vander({a}.ravel(), {rng.randint(2, 5)}{maybe(rng, ', True')})",
        f"np.ediff1d({a}{maybe(rng, ', 1')}{maybe(rng, f', to_begin={a}.ravel()[:2]')})",
    ]
    return Line(rng.choice(forms))


def blocks(rng, variables):
    a = pick(rng, variables, rank=1)
    alike = f"np.broadcast_to({partner(rng, variables, a)}, {a}.shape)"
    forms = [
        f"np.r_[{a}, {alike}]",
        f"np.r_[{scalar(rng)}, {a}.ravel(){maybe(rng, f', :len({a})')}]",
        f"np.c_[{a}, {alike}]",
        f"np.block([{a}, {alike}])",
        f"np.block([[{a}, {alike}], [{alike}, {a}]])",
    ]
    return Line(rng.choice(forms))


def rounded_formula(rng, variables):
    a = pick(rng, variables, "biuf", rank=1)
    axis, matrix = any_axis(rng, a), f"np.atleast_2d({a}[{'0, ' * (a.ndim - 2)}:])[:40]"
    alike = f"np.broadcast_to({partner(rng, variables, a)}, {a}.shape)"
    metric = rng.choice(["euclidean", "sqeuclidean", "cityblock", "chebyshev"])
    along = f"np.moveaxis({a}, {axis}, 0)"
    areas = f"0.5 * ({along}[1:] + {along}[:-1]) / 2.0"
    require(a.count([-1]) < 5000)
    forms = {
        f"np.trapezoid({a}, dx=0.5, axis={axis})": f"total(lambda x: x.sum(0), [{areas}])",
        f"np.vdot({a}, {alike})": f"contraction(np.vdot, [{a}, {alike}], {{}})",
        f"np.sinc({a})": "estimate({0}, {0}, 10)",
        f"np.cov({matrix})": f"covariance({{}}, {matrix})",
        f"special.gammaln({a})": f"log_gamma({{}}, {a})",
        f"special.logsumexp({a}, {axis})": f"log_sum({{}}, {a}, {axis})",
        f"distance.cdist({matrix}, {matrix}[::-2], {metric!r})": (
            f"distances({matrix}, {matrix}[::-2], {metric!r})"
        ),
    }
    text, bound = rng.choice(list(forms.items()))
    return Line(text, bound.format(text))


RECIPES = {exact_formula: 4, blocks: 2, rounded_formula: 3}
