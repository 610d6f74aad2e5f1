"""A saved fit comes back identical, and a bad file or a failed write loses nothing."""

import json
import zlib
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from brute_force import regression
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import linbayes as lb
from linbayes.models.data.progress import OverBudgetError, at_most

pytestmark = pytest.mark.filterwarnings("ignore:.*left out")

VERSION_1 = Path(__file__).parent / "data" / "version-1.nc"
SIX = {"x": [0, 1, 2, 3, 4, 5], "g": list("abcabc"), "y": [1.1, 2.9, 5.2, 6.8, 9.1, 11.2]}


@pytest.fixture
def table():
    rng, n = np.random.default_rng(0), 60
    table = pd.DataFrame(
        {
            "x": rng.normal(3, 1, n),
            "day": pd.Timestamp("2021-03-01") + pd.to_timedelta(rng.integers(90, size=n), "D"),
            "g": rng.choice(["é", "b/c", "a"], n),
            "site": rng.integers(6, size=n),
            "w": rng.uniform(0.5, 2, n),
            "k": rng.integers(1, 4, n),
        }
    )
    table["y"] = (table.x + np.sin(table.site) + rng.normal(size=n)).mask(table.index == 7)
    return table


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.nc"


@pytest.fixture
def saved(path):
    lb.Regression("y ~ x + g", SIX).exact().save(path)
    return path


def assert_identical(loaded, posterior, new):
    assert repr(loaded.model) == repr(posterior.model)
    assert_frame_equal(loaded.summary(), posterior.summary(), check_exact=True)
    assert_array_equal(loaded.predict(new).summary(), posterior.predict(new).summary())


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ scale(x) * g + day", {}),
        ("y ~ bs(x, df=4) + poly(w, 2) + C(g, contr.sum)", {"sigma2": lb.InverseGamma(2, 1)}),
        ("y ~ . - site", {"weights": "w", "counts": "k", "sigma": 0.7}),
        ("y ~ x + (1|site)", {"group_sd": lb.HalfStudentT(4, 1)}),
        ("y ~ (1|g) + (0 + x|site)", {"group_sd": {"g": 2.0}}),
        ("y ~ 0 + (1|g:site)", {}),
        ("y ~ x", {"prior": lb.Isotropic(alpha2=lb.Gamma(2, 1)), "sigma": lb.Uniform(0, 9)}),
        ("y ~ x", {"prior": lb.Flat(), "sigma": lb.Jeffreys()}),
        ("y ~ x", {"prior": lb.Gaussian({"x": 1}, sd={"Intercept": 5, "x": 0.3})}),
        ("y ~ x", {"prior": lb.Conjugate([0, 1], [[2, 0.5], [0.5, 1]])}),
        ("y ~ x", {"prior": lb.GPrior(lb.InverseGamma(0.5, 30))}),
        ("y ~ 0 + x", {"prior": lb.ARD(lb.LogNormal(-1, 2))}),
    ],
)
def test_a_loaded_fit_is_identical(table, path, formula, options):
    posterior = lb.Regression(formula, table, **options).exact()
    posterior.save(path)
    assert_identical(lb.load(path), posterior, table[::3])


@pytest.mark.parametrize("shape", [(3000, 12), (5, 40)])
def test_a_loaded_fit_of_arrays_is_identical(path, shape):
    X, y = regression(*shape)
    posterior = lb.Regression.from_arrays(X, y).exact()
    posterior.save(path)
    assert_identical(lb.load(path), posterior, X[:5] + 1)


def test_a_pymc_hyperprior_is_saved(path):
    import pymc as pm

    prior = lb.Isotropic(pm.Weibull.dist(2, 3))
    posterior = lb.Regression("y ~ x", SIX, prior=prior, sigma=0.5).exact()
    posterior.save(path)
    assert_identical(lb.load(path), posterior, SIX)


def test_version_1_still_opens():
    """The file holds y ~ x on SIX under Isotropic(2) and sigma=0.5, with its rows."""
    posterior = lb.load(VERSION_1)
    assert_allclose(posterior.mean["w"], [0.985777, 2.021582], atol=1e-6)
    assert posterior.log_evidence == pytest.approx(-7.361839, abs=1e-6)
    assert posterior.predict({"x": 3}).mean.item() == pytest.approx(7.050522, abs=1e-6)
    assert posterior.loo().elpd == pytest.approx(-2.973599, abs=1e-6)


def test_version_1_still_opens_with_levels_transforms_and_groups():
    options = {"sigma2": lb.InverseGamma(2, 1), "group_sd": lb.HalfNormal(1)}
    options["prior"] = lb.Standardized()
    expected = lb.Regression("y ~ scale(x) + C(x > 2) + (1|g)", SIX, **options).exact()
    loaded, new = lb.load(VERSION_1.with_stem("version-1-groups")), {"x": [1, 9], "g": ["b", "z"]}
    assert_frame_equal(loaded.predict(new).summary(), expected.predict(new).summary(), rtol=1e-8)


def test_a_loaded_fit_judges_draws(saved):
    draws = lb.Regression("y ~ x + g", SIX).exact().draw(1000, chains=2, seed=0)
    assert lb.validate(draws, lb.load(saved), level=1e-4).verdict == "pass"
    assert lb.validate(draws.posterior.dataset * 1.2, lb.load(saved)).verdict == "fail"


def test_the_file_is_small_netcdf_without_the_rows(path):
    X, y = regression(50_000, 4)
    lb.Regression.from_arrays(X, y).exact().save(path)
    assert path.stat().st_size < 20_000
    with xr.open_dataset(path) as dataset:
        assert dataset.attrs == {"format": "linbayes", "format_version": 3}
        rows = np.column_stack([np.ones(len(y)), np.column_stack([X, y]) - dataset["shift"].values])
        assert_allclose(dataset.R.values.T @ dataset.R.values, rows.T @ rows, atol=1e-7)
    with pytest.raises(ValueError, match=r"loo\(\) needs the rows.*rows=True"):
        lb.load(path).loo()
    with pytest.raises(ValueError, match="needs the rows"):
        lb.load(path).save(path, rows=True)
    assert lb.load(path).model.n_rows == 50_000


def test_rows_are_kept_when_asked_for(table, path):
    first, later = table[table.site < 4], table[table.site >= 4]
    model = lb.Regression("y ~ center(x) + (0 + x|site) + (1|g)", first, counts="k", group_sd=0.5)
    posterior = model.update(later, weights=later.w).exact()
    posterior.save(path, rows=True)
    lb.load(path).save(path, rows=True)
    assert_allclose(lb.load(path).loo().elpd_i, posterior.loo().elpd_i, rtol=1e-10)


def test_changed_rows_are_not_saved(table, saved):
    before, posterior = saved.read_bytes(), lb.Regression("y ~ x", table).exact()
    table.loc[3, "x"] += 1
    with pytest.raises(ValueError, match="has changed"):
        posterior.save(saved, rows=True)
    assert saved.read_bytes() == before


@pytest.mark.parametrize("room", [100, 9000, 50_000])
def test_a_write_that_is_cut_short_leaves_the_old_file(saved, room):
    resource = pytest.importorskip("resource")
    before, limits = saved.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    posterior = lb.Regression.from_arrays(*regression(3000, 3)).exact()
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            posterior.save(saved, rows=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_saving_again_keeps_a_link_and_the_permissions(saved):
    saved.chmod(0o600)
    link = saved.with_name("latest.nc")
    link.symlink_to(saved)
    lb.Regression("y ~ x", SIX).exact().save(link)
    assert link.is_symlink()
    assert saved.stat().st_mode & 0o777 == 0o600
    assert lb.load(saved).model.formula == "y ~ x"


def test_bad_targets_are_refused(tmp_path):
    data = tmp_path / "data.csv"
    pd.DataFrame(SIX).to_csv(data)
    before, posterior = data.read_bytes(), lb.Regression("y ~ x", data).exact()
    targets = {data: "is an input", tmp_path: "not a regular file", data / "a.nc": "does not exist"}
    for target, message in targets.items():
        with pytest.raises(ValueError, match=message):
            posterior.save(target)
    assert data.read_bytes() == before


def test_a_family_of_your_own_is_refused_before_writing(path):
    class HalfNormal(lb.HalfNormal):
        pass

    with pytest.raises(ValueError, match="HalfNormal is a family of your own"):
        lb.Regression("y ~ x", SIX, sigma=HalfNormal(1)).exact().save(path)
    assert not list(path.parent.iterdir())


def test_foreign_and_newer_files(saved, tmp_path):
    other = tmp_path / "other.nc"
    with pytest.raises(ValueError, match="does not exist"):
        lb.load(other)
    for write in (Path.touch, xr.Dataset({"w": 1.0}).to_netcdf, pd.DataFrame(SIX).to_pickle):
        write(other)
        with pytest.raises(ValueError, match="not a linbayes model"):
            lb.load(other)
    with h5py.File(saved, "r+") as file:
        file.attrs["format_version"] = 4
    with pytest.raises(ValueError, match=r"version 4.*Upgrade"):
        lb.load(saved)


def test_a_file_that_is_cut_short_is_reported(saved):
    whole = saved.read_bytes()
    for size in (5, 100, len(whole) // 2, len(whole) - 1):
        saved.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="is damaged"):
            lb.load(saved)


@pytest.mark.long
def test_damage_is_reported_or_harmless(saved):
    whole, expected = saved.read_bytes(), lb.load(saved).mean
    messages = []
    for at in range(8, len(whole), 53):
        saved.write_bytes(whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :])
        try:
            xr.testing.assert_identical(lb.load(saved).mean, expected)
        except ValueError as error:
            messages.append(str(error))
    assert all("is damaged" in message for message in messages)
    assert any("R does not match its checksum" in message for message in messages)


def rewrite(path, name, change):
    with h5py.File(path, "r+") as file:
        text = json.dumps(change(json.loads(file[name][...].tobytes()))).encode()
        del file[name]
        file[name] = np.frombuffer(text, np.uint8)
        file[name].attrs["crc32"] = zlib.crc32(text)


@pytest.mark.parametrize(
    ("name", "entries", "message"),
    [
        ("design", {"formula": "y ~ I(open('ran', 'w'))"}, "open"),
        ("description", {"priors": {"prior": {"family": "eval", "arguments": {}}}}, "'eval'"),
        ("description", {"rows": True}, "'weights' is missing"),
        ("description", {"factor": {"n": 6, "n_rows": 6, "lead": 0}}, "do not fit its design"),
    ],
)
def test_an_edited_file_is_checked_and_never_run(saved, monkeypatch, name, entries, message):
    monkeypatch.chdir(saved.parent)
    rewrite(saved, name, lambda record: record | entries)
    with pytest.raises(ValueError, match=f"is damaged.*{message}"):
        lb.load(saved)
    assert not Path("ran").exists()


def test_a_link_to_another_file_is_not_followed(saved):
    copy = saved.with_name("copy.nc")
    copy.write_bytes(saved.read_bytes())
    with h5py.File(saved, "r+") as file:
        del file["R"]
        file["R"] = h5py.ExternalLink(copy, "R")
    with pytest.raises(ValueError, match="R is a link"):
        lb.load(saved)


def test_a_fit_that_is_loaded_to_be_updated_is_not_integrated(tmp_path):
    rows = {"x": [1.0, 2, 4, 7], "y": [1.5, 2, 5, 6]}
    lb.Regression("y ~ x", rows).exact().save(tmp_path / "fit.nc")
    with at_most(nodes=0):
        updated = lb.load(tmp_path / "fit.nc").model.update(rows)
        with pytest.raises(OverBudgetError):
            updated.exact()
