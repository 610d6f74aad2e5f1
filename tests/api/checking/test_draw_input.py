"""Matching other people's draws to a model's parameters."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import linbayes as lb
from linbayes.results.sampled.draws import read_draws

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(rng.normal(size=(36, 3)), columns=["x", "w", "y"]).assign(
    kind=list("abc") * 12, side=list("LR") * 18, site=np.repeat([2, 1, 0], 12)
)
MODEL = lb.Regression("y ~ x + kind", TABLE, prior=lb.Isotropic(lb.HalfNormal(1)))
W, SIGMA, ALPHA = rng.normal(size=(2, 5, 4)), *rng.uniform(1, 2, (2, 2, 5))
COEF = ["Intercept", "x", "kind[T.b]", "kind[T.c]"]
SAMPLE = ("chain", "draw")


def labelled(values, labels):
    return xr.DataArray(values, {"k": labels}, (*SAMPLE, "k"))


DATASET = xr.Dataset({"w": labelled(W, COEF), "sigma": (SAMPLE, SIGMA), "alpha": (SAMPLE, ALPHA)})
SCALES = {"sigma": SIGMA, "alpha": ALPHA}


def by_name(draws, model=MODEL, names=None):
    read, naming = read_draws(draws, model._labels, names)
    return dict(zip(naming.names, read.series, strict=True))


@pytest.mark.parametrize(
    ("draws", "names"),
    [
        (DATASET, None),
        (xr.DataTree.from_dict({"posterior": DATASET}), None),
        (xr.DataTree(DATASET), None),
        (DATASET.isel(k=[2, 0, 3, 1]).transpose("k", "draw", "chain"), None),
        (DATASET.assign_coords(k=range(4)), None),
        (DATASET.assign_coords(k=list("pqrs")), None),
        ({"w": W.tolist(), **SCALES}, None),
        ({"w": W, "sigma2": SIGMA**2, "alpha2": ALPHA[..., None] ** 2}, None),
        ({"w": W, "sigma2": SIGMA * 0, **SCALES}, None),
        ({"b": W, "v": SIGMA**2, "sigma": ALPHA}, {"b": "w", "v": "sigma2", "sigma": "alpha"}),
        ({"w": W, "v": SIGMA**2, "sigma": SIGMA * 0, "alpha": ALPHA}, {"v": "sigma2"}),
        ({"b": W[..., 1:], "a": W[..., 0], **SCALES}, {"a": "Intercept", "b": "w"}),
        ({"Intercept": W[..., 0], "w[x]": W[..., 1], "kind": W[..., 2:], **SCALES}, None),
    ],
)
def test_every_spelling_gives_the_same_draws(draws, names):
    found = by_name(draws, names=names)
    assert list(found) == [*(f"w[{name}]" for name in COEF), "alpha", "sigma"]
    assert_allclose(list(found.values()), [*np.moveaxis(W, -1, 0), ALPHA, SIGMA])


def test_a_file_with_its_divergences(tmp_path):
    statistics = xr.Dataset({"diverging": (SAMPLE, SIGMA > 1.5)})
    tree = xr.DataTree.from_dict({"posterior": DATASET, "sample_stats": statistics})
    tree.to_netcdf(tmp_path / "draws.nc", engine="h5netcdf")
    for path in (tmp_path / "draws.nc", str(tmp_path / "draws.nc")):
        read, _ = read_draws(path, MODEL._labels)
        assert_array_equal(read.weights, W)
        assert read.divergences == (SIGMA > 1.5).sum()
    (tmp_path / "draws.csv").write_text("w,sigma\n")
    with pytest.raises(ValueError, match="not a netCDF"):
        read_draws(tmp_path / "draws.csv", MODEL._labels)
    with pytest.raises(ValueError, match="no file"):
        read_draws(tmp_path / "absent.nc", MODEL._labels)


def test_some_parameters_and_some_strangers():
    draws = {"w": labelled(W[..., [3, 1]], ["kind[T.c]", "x"]), "lp": SIGMA}
    assert_array_equal(list(by_name(draws).values()), [W[..., 1], W[..., 3]])
    with pytest.raises(ValueError, match="'lp', which would go unread"):
        lb.validate(draws, MODEL)
    text = str(lb.validate(draws, MODEL, names={"lp": None}))
    assert "not judged: 'w[Intercept]', 'w[kind[T.b]]', 'sigma', 'alpha'." in text
    text = str(lb.validate({"w": W, "lp": SIGMA, **SCALES}, MODEL))
    assert "Not parameters of this model: 'lp'." in text


def test_bambis_layout():
    model = lb.Regression("y ~ w + I(x**2) + kind*side + (1|site)", TABLE)
    draws = {
        "w": W[..., 0],
        "I(x ** 2)": W[..., 1],
        "kind:side": labelled(W[..., 2:], ["c, R", "b, R"]),
        "1|site": labelled(W[..., :3], ["2", "0", "1"]),
        "1|site_sigma": ALPHA,
        "1|site_offset": W[..., :3],
    }
    expected = {
        "w[w]": W[..., 0],
        "w[kind[T.c]:side[T.R]]": W[..., 2],
        "w[kind[T.b]:side[T.R]]": W[..., 3],
        "w[1|site[2]]": W[..., 0],
        "w[1|site[0]]": W[..., 1],
        "tau[1|site]": ALPHA,
    }
    found = by_name(draws, model)
    assert len(found) == 8
    for name, values in expected.items():
        assert_array_equal(found[name], values)


def test_group_scales_by_position_follow_the_formula():
    model = lb.Regression("y ~ (1|side) + (1|kind)", TABLE)
    found = by_name({"tau2": np.stack([SIGMA, ALPHA], axis=-1) ** 2}, model)
    assert_allclose([found["tau[1|side]"], found["tau[1|kind]"]], [SIGMA, ALPHA])


def test_masked_draws_are_nan():
    assert np.isnan(by_name({"sigma": np.ma.masked_greater(SIGMA, 0)})["sigma"]).all()


@pytest.mark.parametrize(
    ("draws", "names", "error", "message"),
    [
        (W, None, TypeError, "or a dict of arrays"),
        (xr.DataTree.from_dict({"prior": DATASET}), None, ValueError, "no 'posterior' group"),
        ({"beta": W}, None, ValueError, r"None of the draws' variables \('beta'\).*names="),
        ({"beta": W}, {"w": "beta"}, ValueError, "keys are your names"),
        ({"beta": W}, {"beta": "tau"}, ValueError, "which the model does not have"),
        ({"beta": W}, ["beta"], TypeError, "names must be a dict"),
        ({"a": SIGMA, "b": SIGMA}, {"a": "sigma", "b": "sigma2"}, ValueError, "both 'a' and 'b'"),
        ({"w": W[0]}, None, ValueError, r"values\[None\]"),
        ({"sigma": SIGMA[0]}, None, ValueError, r"values\[None\]"),
        ({"sigma": SIGMA[:, :0]}, None, ValueError, "not be empty"),
        ({"w": W[..., :3]}, None, ValueError, r"\(chain, draw, 4\).* is \(2, 5, 3\)"),
        ({"w": W, "sigma": SIGMA.T}, None, ValueError, r"same \(chain, draw\)"),
        ({"w": labelled(W, [*COEF[:3], "z"])}, None, ValueError, "has the labels 'z'"),
        ({"w": labelled(W, ["x"] * 4)}, None, ValueError, "same label twice"),
        (DATASET.isel(chain=0), None, ValueError, "expand_dims"),
        ({"sigma": [[1, 2], [3]]}, None, TypeError, "chains of equal length"),
        ({"sigma": SIGMA * 1j}, None, TypeError, "real numbers"),
    ],
)
def test_errors_name_the_cause(draws, names, error, message):
    with pytest.raises(error, match=message):
        read_draws(draws, MODEL._labels, names)
