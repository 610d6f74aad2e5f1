"""What must hold for any data."""

import numpy as np
import pandas as pd
import pytest
from brute_force import regression
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import linbayes as lb

quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)

sizes = st.one_of(st.integers(3, 40), st.just(2500))
problems = st.builds(regression, sizes, st.integers(2, 8), st.integers(0, 10**6))
proper = st.sampled_from(
    [
        {},
        {"prior": lb.Standardized(lb.HalfNormal(1))},
        {"prior": lb.Isotropic(1.5), "sigma": 0.5},
        {"prior": lb.Isotropic(alpha2=lb.InverseGamma(2, 1)), "sigma2": lb.InverseGamma(2, 1)},
        {"prior": lb.Conjugate(0.5, 2), "sigma": lb.Uniform(0.45, 2)},
    ]
)


def fit(X, y, **arguments):
    return lb.Regression.from_arrays(X, y, **arguments).exact()


def same(a, b, tolerance=1e-8):
    a, b = (np.asarray(p.summary() if isinstance(p, lb.Posterior) else p) for p in (a, b))
    assert_allclose((a - b) / b[:, 1:2], 0, atol=tolerance)


@quick
@given(problems, proper, st.randoms(use_true_random=False))
def test_the_order_of_rows_and_columns_does_not_matter(problem, priors, random):
    X, y = problem
    rows = np.random.default_rng(random.getrandbits(32)).permutation(len(y))
    columns = random.sample(range(X.shape[1]), X.shape[1])
    before, after = fit(X, y, **priors), fit(X[rows][:, columns], y[rows], **priors)
    expected = before.summary().to_numpy().copy()
    expected[: len(columns)] = expected[columns]
    same(after, expected)
    assert_allclose(after.log_evidence, before.log_evidence, rtol=0, atol=1e-8)


@quick
@given(
    problems,
    st.sampled_from([2.5, lb.HalfNormal(1)]),
    st.lists(st.floats(-12, 12), min_size=8, max_size=8),
    st.lists(st.sampled_from([0, 1e5, -1e5, 3]), min_size=8, max_size=8),
)
def test_default_priors_do_not_depend_on_units_or_origins(problem, alpha, powers, origins):
    X, y = problem
    m, prior = X.shape[1], lb.Standardized(alpha)
    # The intercept's place holds y's factor and origin.
    factors, origins = 10 ** np.array(powers[:m]), origins[:m] * np.append(y.std(), X.std(0)[1:])
    moved = (X + origins) * factors
    moved[:, 0] = 1
    before, after = fit(X, y, prior=prior), fit(moved, (y + origins[0]) * factors[0], prior=prior)
    units = np.concatenate([factors[0] / factors[1:], factors[:1], np.ones(int(alpha != 2.5))])
    same(after.summary()[1:] / units[:, None], before.summary()[1:], 1e-6)
    predicted = after.predict(moved[:9], noise=False).summary() / factors[0]
    same(
        predicted - origins[0] * np.array([1, 0, 1, 1]),
        before.predict(X[:9], noise=False).summary(),
        1e-6,
    )


@quick
@given(problems, proper, st.integers(0, 99))
def test_counts_are_repeated_rows(problem, priors, seed):
    X, y = problem
    counts = np.random.default_rng(seed).integers(1, 4, len(y))
    priors = {"sigma": lb.InverseGamma(3, 1)} | priors if "sigma2" not in priors else priors
    counted = fit(X, y, counts=counts, **priors)
    repeated = fit(X.repeat(counts, axis=0), y.repeat(counts), **priors)
    same(counted, repeated)
    assert_allclose(counted.log_evidence, repeated.log_evidence, rtol=0, atol=1e-8)


@pytest.mark.long
@quick
@given(problems, proper, st.floats(0, 1), st.booleans())
def test_merged_factors_equal_one_pass(problem, priors, share, grouped):
    X, y = problem
    data = pd.DataFrame(X[:, 1:]).add_prefix("x").assign(y=y, g=np.arange(len(y)) * 5 // len(y))
    formula = f"y ~ {' + '.join(data.columns[:-2])}" + " + (1|g)" * grouped
    priors = priors | {"group_sd": 0.7} if grouped else priors
    cut = 1 + int(share * (len(y) - 2))
    merged = lb.Regression(formula, data[:cut], **priors).update(data[cut:])
    same(merged.exact(), lb.Regression(formula, data, **priors).exact())


@pytest.mark.long
@quick
@given(problems, st.floats(0.3, 3), st.floats(0.3, 3))
def test_a_very_tight_hyperprior_is_a_known_scale(problem, alpha, sigma):
    X, y = problem
    tight = {"prior": lb.Isotropic(lb.LogNormal(np.log(alpha), 1e-8))}
    tight = fit(X, y, sigma2=lb.Gamma(1e16, 1e16 / sigma**2), **tight)
    known = fit(X, y, prior=lb.Isotropic(alpha), sigma=sigma)
    same(tight.summary()[: X.shape[1]], known, 1e-6)
    assert_allclose(tight.log_evidence, known.log_evidence, rtol=0, atol=1e-6)
    assert_allclose([tight.mean.alpha, tight.mean.sigma], [alpha, sigma], rtol=1e-9)
