"""The compiled log densities against PyMC's textbook model, and with a wrong closed form."""

import numpy as np
import pytest
from c_calls import density_at, variables_at
from marks import long_for
from model_zoo import MANY_SCALES, WITHIN_QUADRATURE, jacobian, table, textbook_density
from numpy.testing import assert_allclose

import linbayes as lb
from linbayes.analytic.gaussian import solver_for
from linbayes.analytic.rules.density import RegressionDensity
from linbayes.inference.flat_density import _PiecewisePolynomials
from linbayes.inference.sampling import joint
from linbayes.inference.sampling.collapsed import CollapsedDensity
from linbayes.inference.sampling.native.tables import ScaleTable
from linbayes.inference.sampling.nuts import Settings, as_nutpie_model
from linbayes.inference.sampling.run import sample_joint
from linbayes.models.priors.hyperparameters import Scale

pytestmark = pytest.mark.usefixtures("uncompiled")


class Called:
    """The C functions, called as nutpie calls them."""

    def __init__(self, density):
        self.model = as_nutpie_model(density.kernels, density.data, density.start)

    def density(self, z):
        return density_at(self.model, z)

    def position(self, z):
        return variables_at(self.model, z)

    def check_gradient(self, z):
        expected = jacobian(lambda z: self.density(z)[0], z)
        assert_allclose(self.density(z)[1], expected, rtol=1e-5, atol=1e-5)


def check_joint(model, scales):
    density = joint.JointDensity(model._model.problem, scales)
    called, textbook, rng = Called(density), textbook_density(model), np.random.default_rng(0)

    def natural(z):
        return [part[0] for part in density.draws(called.position(z)[None], rng)]

    gaps = []
    for z in 1.3 * rng.normal(size=(4, len(density.start))):
        volume = np.linalg.slogdet(jacobian(lambda z: np.concatenate(natural(z)), z))[1]
        gaps.append(called.density(z)[0] - textbook(*natural(z)) - volume)
        called.check_gradient(z)
    assert np.ptp(gaps) < 1e-5


@pytest.mark.parametrize("name", WITHIN_QUADRATURE)
def test_joint_density_is_the_textbook_one_times_the_jacobian(name):
    model = WITHIN_QUADRATURE[name]()
    check_joint(model, model.internals.exact.rule)


@pytest.mark.parametrize(
    "name", long_for(MANY_SCALES, "three groupings", "wide groupings", "g and groupings")
)
def test_collapsed_density_is_the_textbook_one_over_the_weights_own(name):
    """p(y, t) = p(y, w, t) / p(w | y, t) at any w, with w's Gaussian read off PyMC's density."""
    model = MANY_SCALES[name]()
    density = CollapsedDensity(RegressionDensity(solver_for(model._model.problem)))
    called, textbook, rng = Called(density), textbook_density(model), np.random.default_rng(0)
    unit, gaps = np.eye(len(model.coef_names)), []
    for z in density.start + 0.5 * rng.normal(size=(3, len(density.start))):
        t = called.position(z)
        origin = textbook(0 * unit[0], t)
        up, down = (np.array([textbook(sign * e, t) for e in unit]) for sign in (1, -1))
        pairs = np.zeros(unit.shape)
        for i, j in zip(*np.tril_indices(len(unit)), strict=True):
            pairs[i, j] = pairs[j, i] = textbook(unit[i] + unit[j], t)
        precision, slope = up[:, None] + up - pairs - origin, (up - down) / 2
        peak = origin + slope @ np.linalg.solve(precision, slope) / 2
        gaps.append(called.density(z)[0] - peak + np.linalg.slogdet(precision)[1] / 2)
        called.check_gradient(z)
    assert np.ptp(gaps) < 1e-5


def test_a_wrong_closed_form_slows_the_sampler_and_does_not_bias_it(monkeypatch):
    prior = lb.Standardized(lb.HalfNormal(1))
    model = lb.Regression("y ~ x + v + I(x * v)", table(), prior=prior)
    other = lb.Regression("y ~ x + v + I(x * v)", table().eval("y = 1.3 * y + x"), prior=prior)
    parts, settings = (model._model.problem,), Settings(3000, 4, 500, False)
    right = sample_joint(*parts, model.internals.exact.rule, settings, np.random.default_rng(0))

    class WrongStages(joint._Stages):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.d = 0.7 * self.d
            self.couplings = self.couplings._replace(value=0.8 * self.couplings.value)

    monkeypatch.setattr(joint, "basis", lambda X: np.triu(np.ones((X.shape[1], X.shape[1]))))
    monkeypatch.setattr(joint, "_Stages", WrongStages)
    check_joint(model, other.internals.exact.rule)
    wrong = sample_joint(*parts, other.internals.exact.rule, settings, np.random.default_rng(0))
    values = np.hstack([wrong.weights, np.exp(wrong.theta)])
    draws = model._labels.dataset(values, {"chain": range(4), "draw": range(3000)})
    assert lb.validate(draws, model.exact()).verdict == "pass"
    assert wrong.statistics["n_steps"].mean() > 2 * right.statistics["n_steps"].mean()


def test_the_gradient_reads_no_more_numbers_for_more_rows():
    def size(n):
        model = lb.Regression("y ~ x + v + (1|g)", table(n))
        data = joint.JointDensity(model._model.problem, model.internals.exact.rule).data
        return sum(len(matrix.value) for matrix in (data.rows, data.couplings, data.row_weight))

    assert size(50_000) <= 1.1 * size(50)


def test_a_point_out_of_range_is_reported_to_the_sampler():
    model = WITHIN_QUADRATURE["default"]()
    density = joint.JointDensity(model._model.problem, model.internals.exact.rule)
    called = Called(density)
    assert called.density(density.start)[2] == 0
    for value in (1e300, np.nan):
        assert called.density(density.start + value)[2] == 4


@pytest.mark.parametrize("on_square", [False, True])
@pytest.mark.parametrize(
    "hyperprior",
    [
        lb.HalfNormal(1e-9),
        lb.HalfCauchy(1e12),
        lb.InverseGamma(0.001, 0.001),
        lb.Gamma(1e6, 1e6),
        lb.LogNormal(3, 1e-5),
        lb.Uniform(0, 2),
        lb.Uniform(1, 1.001),
        lb.Jeffreys(),
    ],
    ids=repr,
)
def test_tables_reproduce_the_hyperprior(hyperprior, on_square):
    scale = Scale("sigma", hyperprior, on_square)
    tabulated, support = _PiecewisePolynomials(ScaleTable.of(scale)), scale.support
    centre, width = scale.modes[0] if scale.modes else (0.0, 2.0)
    v = centre + 2 * width * np.random.default_rng(0).normal(size=200)
    t, log_density, slope, _ = tabulated.at(v).T
    assert_allclose(support.to_line(t), v, atol=1e-5)
    assert_allclose(log_density, scale.log_density(t) + np.log(slope), rtol=1e-9, atol=1e-5)
    exact_t, log_slope = support.to_coordinate(v)
    assert_allclose(log_density, scale.log_density(exact_t) + log_slope, rtol=1e-9, atol=1e-8)
