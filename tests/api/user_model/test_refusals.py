"""What `lb.exact` cannot solve is an error that names the variable and the reason."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import user_models
from user_models import J, N, group, x, y

import linbayes as lb
from linbayes.models.pymc.reading.graphs import batched


def observe(mean, sd=1.0, values=y):
    pm.Normal("y", mean, sd, observed=values)


REFUSED = {
    "k is discrete": lambda: observe(pm.Bernoulli("k", 0.5) * pm.Normal("a")),
    r"60 parameters .* 60 of them \('u'\), the prior is Laplace": lambda: observe(
        pm.Laplace("u", 0, 1, shape=60)[:N]
    ),
    r"\('s'\), the cause is a product with another variable": lambda: observe(
        pm.Normal("s", shape=60).sum() * pm.Normal("z", shape=70)[:N]
    ),
    r"61 of them \('u', 'a'\), the likelihood is Poisson\. .*lb\.validate": lambda: pm.Poisson(
        "y", pt.exp(pm.Normal("a") + pm.Normal("u", shape=60)[:N]), observed=group
    ),
    r"\('local'\), the spread of w depends on them\. Sample": lambda: observe(
        pm.Normal("w", 0, pm.HalfCauchy("local", 1, shape=60))[:N], pm.HalfNormal("s")
    ),
    "the mean of y is not linear: it goes through exp": lambda: observe(
        pt.exp(pm.Normal("u", shape=60)[:N])
    ),
    "the Potential 'p' is not quadratic": lambda: pm.Potential(
        "p", -abs(pm.Normal("u", shape=60)).sum()
    ),
    "6 of the 36 observed values of y are impossible .* Poisson": lambda: pm.Poisson(
        "y", pm.Exponential("rate"), observed=group - 1
    ),
    "over 25,000,000 entries.*GaussianRandomWalk": lambda: observe(
        pm.Normal("u", shape=8000).cumsum()[-N:]
    ),
    "over 25,000,000 entries.*dense term.*sample": lambda: observe(
        pm.Normal("u", shape=8000).sum()
    ),
    "no free variables": lambda: observe(0.0),
    "itself random": lambda: pm.Normal(
        "y", pm.Normal("a"), observed=pm.Minibatch(y, batch_size=5), total_size=N
    ),
    "not finite at its initial point": lambda: pm.Potential(
        "p", pt.switch(pm.Normal("a") > 1e9, 0, -np.inf)
    ),
    "improper: neither its prior nor the data determine": lambda: observe(
        pm.Flat("a") + pm.Flat("u", shape=J)[group]
    ),
    "improper.* log_tau goes to -inf": lambda: observe(
        pm.Normal("u", 0, pt.exp(pm.Flat("log_tau")), shape=J)[group]
    ),
    "improper.* log_scale goes to -inf": lambda: observe(
        pt.exp(pm.Flat("log_scale")) * pm.Normal("z", shape=J)[group]
    ),
    "improper.* log_idle goes to -inf": lambda: observe(
        pm.Normal("u", 0, pt.exp(pm.Flat("log_idle")), shape=J)[group], values=np.zeros(N)
    ),
    "improper.* log_unused goes to -inf": lambda: observe(
        pt.exp(pm.Flat("log_unused")) * pm.Normal("z", shape=J)[group], values=np.zeros(N)
    ),
    "improper.* s goes to inf": lambda: observe(pm.Flat("a"), pm.HalfFlat("s"), y[:2]),
    "improper.* b goes to inf": lambda: pm.Bernoulli("y", logit_p=pm.Flat("b") * x, observed=x > 0),
    "improper.* without bound in a": lambda: pm.Potential("p", pm.Normal("a") ** 2),
    "improper.* s goes to 0": lambda: observe(pm.Normal("a"), pm.HalfNormal("s"), np.ones(5)),
    "more than 24 modes, which differ in 's'": lambda: observe(
        pm.Normal("s", 0, 5, shape=5)[np.arange(N) % 5] * pm.Normal("z", shape=N), 0.1
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal(message):
    with pm.Model() as model:
        REFUSED[message]()
    with pytest.raises(ValueError, match=message):
        lb.exact(model)


def test_an_improper_prior_has_no_evidence():
    with pm.Model() as model:
        observe(pm.Flat("a"))
    posterior = lb.exact(model)
    assert "evidence" not in str(posterior)
    with pytest.raises(ValueError, match="improper prior, as on 'a'"):
        _ = posterior.log_evidence


def test_only_a_model_is_taken():
    model = lb.Regression.from_arrays(x[:, None], y)
    assert lb.exact(model).log_evidence == model.exact().log_evidence
    with pytest.raises(TypeError, match="not a str"):
        lb.exact("y ~ x")


def test_a_misreading_of_the_graph_is_caught(monkeypatch):
    monkeypatch.setitem(batched.ELEMENTWISE, "Log", lambda values: 1.001 * np.log(values))
    with pytest.raises(ValueError, match="not the Gaussian that its formulas give"):
        lb.exact(user_models.centred()[0])
