"""Each scale's conditional CDF, against closed forms and against PyMC's joint density."""

import numpy as np
import pymc as pm
import pytest
from marks import long_for
from model_zoo import MANY_SCALES, WITHIN_QUADRATURE, table, textbook_density
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import linbayes as lb
from linbayes.inference.validation.scale_conditionals import ScaleConditionals, normal_scores
from linbayes.models.priors.hyperparameters import read_scale
from linbayes.results.sampled.draws import read_draws

pytestmark = pytest.mark.usefixtures("uncompiled")

ACCURACY = 0.002


def scores_given(scale, n, squares, t):
    """Of a scale that is the sd of n Gaussians with this sum of squares."""
    S = squares * np.exp(-2 * t)

    def change(i, d):
        return -n * d - S[i] * np.expm1(-2 * d) / 2

    return normal_scores(scale, t, change, np.log(S / n) / 2, np.full(len(t), (2 * n) ** -0.5))


@pytest.mark.parametrize("n", [1, 30, 10**7])
@pytest.mark.parametrize(("shape", "rate"), [(0.01, 0.01), (3, 2), (1e5, 1e-3)])
@pytest.mark.parametrize("size", [1e-12, 1, 1e12])
def test_a_conjugate_variance_out_to_its_far_tails(n, shape, rate, size):
    z = np.linspace(-6, 6, 49)
    conditional = stats.invgamma(shape + n / 2, scale=rate + n * size / 2)
    t = np.log(conditional.ppf(special.ndtr(z))) / 2
    expected = stats.norm.isf(conditional.sf(np.exp(2 * t)))
    if n > 1000:  # SciPy's incomplete gamma loses digits in the tails of so large a shape
        t, expected = t[8:-8], expected[8:-8]
    scale = read_scale("sigma", None, lb.InverseGamma(shape, rate))
    assert_allclose(scores_given(scale, n, n * size, t), expected, atol=ACCURACY)


@pytest.mark.parametrize(
    "hyperprior",
    [
        lb.Uniform(0.3, 0.9),
        lb.HalfCauchy(0.01),
        pm.Mixture.dist([0.5, 0.5], [pm.Uniform.dist(0.2, 0.5), pm.Uniform.dist(0.8, 4)]),
        pm.Mixture.dist([0.5, 0.5], [pm.LogNormal.dist(0, 1), pm.LogNormal.dist(0.5, 0.003)]),
    ],
    ids=["bounded", "heavy", "gap", "spike"],
)
def test_bounds_gaps_and_spikes(hyperprior):
    scale, grid = read_scale("sigma", hyperprior), np.linspace(-4, 8, 600_001)
    density = np.exp(scale.log_density(grid) - 3 * grid - 2 * np.exp(-2 * grid))
    cdf = integrate.cumulative_trapezoid(density, initial=0)
    at = np.searchsorted(cdf / cdf[-1], np.linspace(0.02, 0.98, 25))
    expected = special.ndtri(cdf[at] / cdf[-1])
    assert_allclose(scores_given(scale, 3, 4.0, grid[at]), expected, atol=ACCURACY)


MODELS = {
    **{name: MANY_SCALES[name] for name in ("wide ARD", "three groupings", "g and groupings")},
    "conjugate": WITHIN_QUADRATURE["conjugate"],
    "dense root": lambda: lb.Regression(
        "y ~ x + (1|g)",
        table(),
        prior=lb.Gaussian([1, -1], cov=[[4, 1], [1, 2]]),
        weights="precision",
    ),
}


@pytest.mark.parametrize("name", long_for(MODELS, "wide ARD", "three groupings", "g and groupings"))
def test_both_forms_match_pymcs_joint_density(name):
    model = MODELS[name]()
    prior, density = model._model.problem, textbook_density(model)
    draws, _ = read_draws(model.sample(1, chains=1, seed=0), model.internals.labels)
    found = ScaleConditionals(prior, draws).scores()
    w, t = draws.weights[0, 0], np.log(draws.scales[0, 0])

    def log_density(step, k, view):
        moved, u, jacobian = t + step * (np.arange(len(t)) == k), prior.from_weights(w).copy(), 0
        if view == "non-centred":
            (block,) = (b for b in prior.terms if prior.hyperparameters[k] in b.scales)
            location, stretch = prior.location[block.index], block.exponent * step
            u[block.index] = location + np.exp(stretch) * (u[block.index] - location)
            jacobian = len(block.index) * stretch
        return density(prior.to_weights(u), moved) + jacobian

    steps = np.append(0, np.geomspace(5e-3, 25, 130))
    for (view, (row,)), score in zip(found.subjects, found.values.ravel(), strict=True):
        logs = np.array([[log_density(d, row - len(w), view) for d in s * steps] for s in (-1, 1)])
        below, above = integrate.simpson(np.exp(logs - logs.max()), x=steps)
        assert score == pytest.approx(special.ndtri(below / (below + above)), abs=ACCURACY), view
