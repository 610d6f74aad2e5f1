"""A smooth past its knots, against the covariance of an integrated Wiener process."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline

import linbayes as lb

TAU = 0.8


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": np.linspace(0, 10, 200), "g": ["a", "b"] * 100})
    return table.assign(z=rng.normal(size=200), y=np.sin(table.x) + rng.normal(0, 0.2, 200))


def columns(posterior, new):
    return posterior.internals.model.design.encode(new)[0].X


def intensity(data):
    """Of f″ for τ = 1: the roughness of a penalised column, by SciPy's spline through it."""
    posterior = lb.Regression("y ~ s(x, k=8)", data, sigma=1, group_sd={"s(x)": 1}).exact()
    x = np.linspace(0, 10, 4001)
    second = CubicSpline(x, columns(posterior, {"x": x})[:, 2])(x, 2)
    return np.trapezoid(second**2, x)


def wiener(x):
    d = x - x.clip(0, 10)
    near, far = np.minimum.outer(abs(d), abs(d)), np.maximum.outer(abs(d), abs(d))
    return near**2 * (3 * far - near) / 6 * (np.outer(d, d) > 0)


NEW = pd.DataFrame(
    {"x": [13, -2, 5, 11, 13, -0.5, 12.0], "g": list("aaabbaa"), "z": [1, 2, 3, -1, 0.5, 1, 0]}
)


@pytest.mark.parametrize(
    ("by", "taus", "shared"),
    [
        ("", {"s(x)": TAU}, TAU**2),
        (", by=z", {"s(x):z": TAU}, TAU**2 * np.outer(NEW.z, NEW.z)),
        (
            ", by=g",
            {"s(x):g[a]": 1, "s(x):g[b]": 3},
            np.equal.outer(*[NEW.g.to_numpy()] * 2) * np.where(NEW.g == "a", 1, 9),
        ),
    ],
    ids=["plain", "by a number", "by level"],
)
def test_new_bends_are_joint_among_the_rows(data, by, taus, shared):
    posterior = lb.Regression(f"y ~ s(x, k=8{by})", data, sigma=0.2, group_sd=taus).exact()
    X, found = columns(posterior, NEW), posterior.predict(NEW, noise=False)
    cov = X @ posterior.cov.values @ X.T + shared * intensity(data) * wiener(NEW.x.to_numpy())
    assert_allclose(found.mean, X @ posterior.mean["w"].values)
    assert_allclose(found.cov, cov, rtol=1e-5, atol=1e-9)
    C = np.random.default_rng(0).normal(size=(3, len(NEW)))
    assert_allclose(found.contrast(C).cov, C @ cov @ C.T, rtol=1e-5)
    scores = np.linalg.eigh(cov)[1][:, -4:]
    drawn = found.draw(20_000, seed=0).values @ scores
    assert_allclose(drawn.var(axis=0), np.linalg.eigvalsh(cov)[-4:], rtol=0.05)


def test_slopes_wander_and_means_share_their_bends(data):
    posterior = lb.Regression("y ~ g + s(x, k=8)", data, sigma=0.2, group_sd={"s(x)": TAU}).exact()
    d = np.array([0, 1, 3])
    cov = posterior.slopes("x", by="x", at={"x": 10 + d}).cov.values
    assert_allclose(cov, cov[0, 0] + TAU**2 * intensity(data) * np.minimum.outer(d, d), rtol=1e-4)
    far, near = (posterior.means("g", at={"x": x}).pairs().sd for x in (30, 5))
    assert_allclose(far, near)


def test_every_route_allows_for_new_bends(data, tmp_path):
    model, new = lb.Regression("y ~ s(x)", data), {"x": [13.0]}
    posterior = model.exact()
    found = posterior.predict(new, noise=False)
    assert 0.05 < found.cdf(np.sin(13)) < 0.95
    assert "past the fitted range of 's(x)'" in str(found)
    assert "past" not in str(posterior.predict(data))
    posterior.save(tmp_path / "fit.nc")
    drawn = model.from_draws(posterior.draw(4000, seed=0))
    for fit in lb.load(tmp_path / "fit.nc"), drawn, model.evidence_framework():
        assert_allclose(fit.predict(new, noise=False).sd, found.sd, rtol=0.1)
    with pytest.raises(ValueError, match=r"bend s\(x\) at row 1.*from_draws"):
        model.pymc_data({"x": [10.1, 13]})


def test_a_cyclic_smooth_has_no_ends(data):
    model = lb.Regression("y ~ s(x, k=8, cyclic=7)", data, sigma=0.2)
    sd = model.update(data.assign(x=data.x + 70)).exact().predict({"x": [3, 703]}).sd
    assert_allclose(sd[0], sd[1])


@pytest.mark.parametrize("shift", [-3, 3])
def test_an_update_well_past_the_knots_says_to_fit_again(data, shift):
    model = lb.Regression("y ~ s(x)", data)
    with pytest.raises(ValueError, match=r"knots from 0 to 10.*Fit all the rows again"):
        model.update(data.assign(x=data.x + shift))
    near = data.assign(x=data.x + shift / 10)
    posterior = model.update(near).exact()
    assert_allclose(posterior.predict(near).sd, posterior.predict().sd[200:])


@pytest.mark.parametrize("rows", [False, True])
def test_the_note_on_too_few_knots_stays(tmp_path, rows):
    x = np.linspace(0, 1, 25_000)
    noise = np.random.default_rng(0).normal(0, 0.3, len(x))
    data = pd.DataFrame({"x": x, "y": np.sin(60 * np.pi * x) + noise})
    posterior = lb.Regression("y ~ s(x)", [data[:9000], data[9000:]]).exact()
    assert "whether k=60" in str(posterior)
    posterior.save(tmp_path / "fit.nc", rows=rows)
    loaded = lb.load(tmp_path / "fit.nc")
    assert str(loaded) == str(posterior)
    loaded.model.update(data[:9]).exact().save(tmp_path / "later.nc")
    assert "whether k=60" in str(lb.load(tmp_path / "later.nc"))
    assert "too small" not in str(lb.Regression("y ~ s(x)", data.assign(y=x + noise)).exact())


@pytest.mark.parametrize("term", ["s(x)", "s(x, by=rare)"])
def test_a_sample_of_many_rows_misses_no_short_waves_and_invents_none(term, monkeypatch):
    monkeypatch.setattr("linbayes.results.smooth_rows.SAMPLED_ROWS", 400)
    monkeypatch.setattr("linbayes.results.smooth_rows.MIN_CLEARING_ROWS", 100)
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(size=20_000), "rare": np.arange(20_000) < 400})
    noise = rng.normal(0, 0.3, len(data))
    waves = noise + np.sin(200 * data.x) * (data.rare | (term == "s(x)"))
    assert "like residuals" in str(lb.Regression(f"y ~ {term}", data.assign(y=waves)).exact())
    data["y"] = noise
    posterior = lb.Regression(f"y ~ {term}", data).exact()
    data.loc[:, "y"] = waves
    assert "like residuals" not in str(posterior)


@pytest.mark.parametrize("errors", [lb.AR1("t"), lb.Unstructured("visit", by="id")], ids=repr)
def test_correlated_errors_neither_hide_short_waves_nor_pass_for_them(errors):
    rng, t = np.random.default_rng(0), np.arange(300)
    data = pd.DataFrame({"t": t, "x": rng.uniform(size=300), "id": t // 2, "visit": t % 2})
    noise = 0.3 * rng.normal(size=150).repeat(2) + 0.1 * rng.normal(size=300)
    waves = lb.Regression("y ~ s(x)", data.assign(y=np.sin(120 * data.x) + noise), errors=errors)
    assert "like residuals" in str(waves.exact(tolerance=0.1))
    slow = lb.Regression("y ~ s(t)", data.assign(y=np.sin(t / 60) + noise), errors=errors)
    assert "like residuals" not in str(slow.exact(tolerance=0.1))


@pytest.mark.parametrize("term", ["cr(x, df=5)", "cs(x, knots=[3, 5, 7])"])
def test_a_natural_spline_is_not_updated_far_past_its_knots(term):
    def rows(low, high):
        x = np.linspace(low, high, 30)
        return {"x": x, "y": np.sin(x)}

    model = lb.Regression(f"y ~ {term}", rows(0, 10))
    assert model.update(rows(-1, 11)).n_rows == 60
    assert np.isfinite(model.exact().predict(rows(10, 20)).mean).all()
    for later in (rows(5, 13), rows(-3, 5)):
        with pytest.raises(ValueError, match=r"knots from 0 to 10.*Fit all the rows again"):
            model.update(later)
    bounded = f"y ~ {term[:-1]}, upper_bound=10)"
    updated = lb.Regression(bounded, rows(0, 10)).update(rows(5, 20))
    assert updated.n_rows == 60
