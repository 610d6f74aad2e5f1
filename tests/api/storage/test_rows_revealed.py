"""A saved fit holds no row but those that docs/saving.md names."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from marks import long_for
from noisy_models import NOISY, noisy, panel
from numpy.testing import assert_allclose

import linbayes as lb
from linbayes.storage.format import read, save


def saved_numbers(model, path):
    save(model, 0.01, path, False)
    with xr.open_dataset(path) as file:
        return {name: each.to_numpy() for name, each in file.items() if each.dtype.kind == "f"}


@pytest.mark.parametrize("units", long_for(["a", "abcd"], "a"))
@pytest.mark.parametrize("name", NOISY)
def test_only_the_last_rows_are_held_as_they_are(name, units, tmp_path):
    data = panel(length=40)  # so that no two levels share just one row, which docs/saving.md names
    data = data[data.unit.isin(list(units))]
    if units == "a":
        data = data.assign(arm=np.where(data.t < 20, "quiet", "loud"))
    formula, options = NOISY[name]
    if name.startswith("AR"):  # a series in each arm
        options = options | {"errors": lb.AR1("t", by="arm" if units == "a" else "unit")}
    model = lb.Regression(formula, data, **options)._model
    for variable, values in saved_numbers(model, tmp_path / "fit.nc").items():
        held = np.isclose(values.reshape(-1, 1), np.append(data.x, data.y), rtol=1e-12, atol=0)
        assert variable.startswith("last_") or not held.any(), variable


def test_a_single_series_does_not_hold_its_first_row_even_when_saved_again(tmp_path):
    data = panel().query("unit == 'a'")
    model, first = noisy("AR under a g-prior", data)._model, data.loc[data.t.idxmin()]
    for path in (tmp_path / "fit.nc", tmp_path / "again.nc"):
        for values in saved_numbers(model, path).values():
            assert not np.isclose(values.reshape(-1, 1), [first.x, first.y], rtol=1e-12).any()
        model = read(path)[0]


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x", {}),
        ("y ~ x + (1|unit)", {}),
        ("y ~ x + (x|unit)", {"se": "w"}),
        ("y ~ x + arm", {"sigma_by": "arm"}),
        ("y ~ x", {"errors": lb.AR1("t", by="unit")}),
    ],
)
def test_a_factor_tells_only_the_cross_products(formula, options, tmp_path):
    """So it is the same, but for signs, whichever rows came first."""
    rng, unit = np.random.default_rng(0), np.arange(60) // 10
    x, y, w = rng.uniform(1, 2, (3, 60))
    data = pd.DataFrame({"x": x, "y": y, "w": w, "unit": unit, "t": np.arange(60) % 10})
    data["arm"] = np.where(unit < 3, "a", "b")
    other = data.assign(unit=5 - unit) if "errors" in options else data[::-1]
    first, second = (
        saved_numbers(lb.Regression(formula, rows, **options)._model, tmp_path / "fit.nc")
        for rows in (data, other)
    )
    for name in {"R", "part_R"} & set(first):
        assert_allclose(np.abs(first[name]), np.abs(second[name]), atol=1e-10, err_msg=name)
