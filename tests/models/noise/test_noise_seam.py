"""A new kind of noise is one file and one line of registration, as docs/architecture.md says.

The kind here has no times: series of two rows, whose errors have the correlation ρ = tanh t. Their
sum then has the variance 1 + ρ, and their difference 1 − ρ.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp, softmax

import linbayes as lb
from linbayes.models.array_api import namespace
from linbayes.models.data.noise_columns import ErrorStructure
from linbayes.models.noise.base import IndependentNoise, Noise
from linbayes.models.noise.kinds import KINDS
from linbayes.models.priors.correlated import Correlation
from linbayes.models.statistics.parts import Partitioned
from linbayes.models.statistics.reduce import reduce_batch, reduce_pairs


@dataclass(frozen=True)
class Twins(ErrorStructure):
    by: str
    roles: ClassVar = {"series": "by"}


def reduce_twins(batch, absorbed):
    first, second = np.argsort(batch.series, kind="stable").reshape(-1, 2).T
    sums, differences = reduce_pairs(batch.take(first), batch.take(second))
    # a² + b² = 2·((a + b)/2)² + 2·((b − a)/2)²
    parts = {(0, 1): sums.merge(sums), (0, -1): differences.merge(differences)}
    return Partitioned(reduce_batch(batch, absorbed), parts)


@dataclass(frozen=True)
class TwinNoise(Noise):
    marginal: IndependentNoise
    correlated = True

    @classmethod
    def reducer(cls, design):
        return reduce_twins

    @classmethod
    def of(cls, marginal, statistics):
        return cls(marginal)

    def reduce(self, batch, absorbed):
        return reduce_twins(batch, absorbed)

    @property
    def hyperparameters(self):
        return Correlation("twin", 1.0), *self.marginal.hyperparameters

    def describe(self):
        return [*self.marginal.describe(), "twin ~ Uniform(-1, 1)"]

    def log_sigma(self, t):
        return self.marginal.log_sigma(t[:, 1:])

    def precisions(self, t, kinds):
        return (1 + namespace(t).exp(-2 * t[:, :1] * kinds.keys[:, 1])) / 2

    def log_determinant(self, t, kinds):
        return -namespace(t).log(self.precisions(t, kinds)) @ kinds.n

    def estimate(self, squares, kinds):
        return np.append(0.0, self.marginal.estimate(squares, kinds))

    def errors(self, batch, fitted):
        return self.marginal.errors(batch, fitted)  # right for one row of each new pair

    def pymc_columns(self, batch):
        (first, second), twin = np.argsort(batch.series).reshape(-1, 2).T, np.arange(len(batch))
        twin[second] = first
        return {"twin_row": twin, "is_second": 1.0 * (twin != np.arange(len(batch)))}

    def pymc_given_earlier(self, variables, mu, rows):
        rho, errors = variables["twin"] * rows["is_second"], rows["y_observed"] - mu
        return mu + rho * errors[rows["twin_row"]], variables["sigma"] * (1 - rho**2) ** 0.5

    def pymc_log_likelihood(self, variables, squares, kinds):
        variances = variables["sigma"] ** 2 * (1 + variables["twin"] * kinds.keys[:, 1])
        return -(squares / variances + kinds.n * variances.log()).sum() / 2


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(KINDS, "Twins", TwinNoise)


rng = np.random.default_rng(0)
PAIRS = rng.normal(size=(12, 1)) + rng.normal(size=(12, 2))
TABLE = pd.DataFrame({"y": PAIRS.ravel(), "family": np.repeat(list("abcdefghijkl"), 2)})
OPTIONS = {"errors": Twins("family"), "prior": lb.Isotropic(2), "sigma": lb.Exponential(1)}


def covariance(rho, sigma):
    return sigma**2 * np.kron(np.eye(12), [[1, rho], [rho, 1]])


def test_it_is_fitted_printed_saved_and_updated(tmp_path):
    rho, sigma = np.meshgrid(np.linspace(-1, 1, 61)[1::2], np.linspace(0.3, 3.9, 61)[1::2])
    cov = 4 + np.array(list(map(covariance, rho.ravel(), sigma.ravel())))
    misfit = np.linalg.solve(cov, PAIRS.ravel()) @ PAIRS.ravel()
    logs = -(np.linalg.slogdet(2 * np.pi * cov)[1] + misfit) / 2 - sigma.ravel()

    lb.Regression("y ~ 1", TABLE[:10], **OPTIONS).exact().save(tmp_path / "fit.nc", rows=True)
    model = lb.load(tmp_path / "fit.nc").model.update(TABLE[10:])
    assert "twin ~ Uniform" in str(model)
    posterior = model.exact()
    assert posterior.log_evidence == pytest.approx(logsumexp(logs) + np.log(0.12 / 30), abs=1e-3)
    assert posterior.mean.twin == pytest.approx(softmax(logs) @ rho.ravel(), abs=1e-3)


@pytest.mark.long
def test_a_series_is_left_out():
    posterior, rest = (
        lb.Regression("y ~ 1", rows, **OPTIONS).exact() for rows in (TABLE, TABLE[2:])
    )
    expected = posterior.log_evidence - rest.log_evidence
    assert posterior.loo(by="family").elpd_i[0] == pytest.approx(expected)


@pytest.mark.long
def test_it_has_its_pymc_form():
    import pymc as pm
    from pytensor.graph.replace import graph_replace
    from pytensor.tensor import as_tensor

    built = lb.Regression("y ~ 1", TABLE, **OPTIONS).to_pymc()
    values = {"w": [0.3], "twin": 0.4, "sigma": 1.2}
    at = {built[name]: as_tensor(np.array(value)) for name, value in values.items()}
    found = graph_replace(pm.logp(built["y"], TABLE.y.to_numpy()).sum(), at)
    expected = stats.multivariate_normal(np.full(24, 0.3), covariance(0.4, 1.2)).logpdf(TABLE.y)
    assert_allclose(found.eval(mode="FAST_COMPILE"), expected)
