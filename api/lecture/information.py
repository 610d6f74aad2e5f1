"""Entropy and divergence, of Gaussians and of predictions."""

import numpy as np
import pandas as pd
import xarray as xr

from linbayes.analytic import information
from linbayes.analytic.mixture.distributions import Distributions, Normals
from linbayes.arguments import require_kind
from linbayes.models.data.inputs import ColumnLike, RowsLike
from linbayes.models.priors.fixed.weights import Gaussian
from linbayes.models.types import Array, Seed
from linbayes.regression import Regression
from linbayes.results.display import noted
from linbayes.results.prediction import Prediction, require_same_order
from linbayes.results.sampled.opening import DrawsLike


def entropy(p: Gaussian | Prediction) -> float | xr.DataArray:
    """−E log p, in nats: a float for an `lb.Gaussian`, and one for each row of a `Prediction`."""
    _require_distributions(p=p)
    if isinstance(p, Gaussian):
        return information.gaussian_entropy(_mean_and_root(p, _entries(p))[1])
    return p.internals.labelled("entropy", information.entropy(p.internals.distributions))


def kl_divergence(p: Gaussian | Prediction, q: Gaussian | Prediction) -> float | xr.DataArray:
    """KL(p ‖ q) = E log(p / q) under p, in nats: what is lost by using q when p is true.

    Two `lb.Gaussian`s, of any dimension, give a float. A `Prediction` gives a value for each row,
    against another for the same rows or against a Gaussian with a mean and an sd for each row.
    """
    _require_distributions(p=p, q=q)
    if isinstance(p, Gaussian) and isinstance(q, Gaussian):
        names = _entries(p, q)
        return information.gaussian_divergence(*_mean_and_root(p, names), *_mean_and_root(q, names))
    rows = p if isinstance(p, Prediction) else q
    assert isinstance(rows, Prediction)
    found = information.divergence(_on_rows(p, rows), _on_rows(q, rows))
    return rows.internals.labelled("kl_divergence", found)


def compare_approximations(
    model: Regression,
    new: RowsLike,
    *,
    weights: ColumnLike | None = None,
    se: ColumnLike | None = None,
    draws: DrawsLike | None = None,
    seed: Seed = None,
) -> pd.DataFrame:
    """Monte Carlo, the evidence framework and MAP, against the exact prediction at `new`.

    `draws` is anything that `Regression.from_draws` takes; by default, 1,000 exact ones. `weights`
    and `se` are as for `Posterior.predict`.

    Returns
    -------
    A row for each method: the mean and the largest KL(exact ‖ approximation) over the new rows,
    the largest shift of a mean in exact sds, and the mean ratio of its sd to the exact one.
    """
    require_kind("model", model, Regression, "a Regression")
    posterior = model.exact()
    exact = posterior.predict(new, weights=weights, se=se).internals.distributions
    if not len(exact.mean):
        raise ValueError("Every new row has a missing value.")
    fits = {
        "Monte Carlo": model.from_draws(posterior.draw(seed=seed) if draws is None else draws),
        "evidence framework": model.evidence_framework(),
        "MAP": model.map(),
    }
    rows, finite = {}, np.isfinite(exact.sd).all()
    for name, fit in fits.items():
        approximate = fit.predict(new, weights=weights, se=se).internals.distributions
        divergences = information.divergence(exact, approximate)
        rows[name] = {"kl_mean": divergences.mean(), "kl_max": divergences.max()}
        if finite:
            rows[name]["shift_max"] = np.abs((approximate.mean - exact.mean) / exact.sd).max()
            rows[name]["sd_ratio"] = (approximate.sd / exact.sd).mean()
    notes = (
        [] if finite else ["The exact prediction has no variance, so its tails defeat them all."]
    )
    return noted(pd.DataFrame.from_dict(rows, orient="index"), notes)


def _require_distributions(**given: object) -> None:
    for name, value in given.items():
        what = "lb.Gaussian(mean, sd) or a prediction, such as posterior.predict(new)"
        require_kind(name, value, Gaussian | Prediction, what)


def _entries(*gaussians: Gaussian) -> list[str]:
    """Names for the dimensions: those that the Gaussians use, or else positions."""
    values = [value for g in gaussians for value in (g.mean, g.sd, g.cov) if value is not None]
    names = [name for value in values if isinstance(value, dict) for name in value]
    size = max((len(value) for value in values if np.ndim(value)), default=1)
    return list(dict.fromkeys(names)) or list(map(str, range(size)))


def _mean_and_root(gaussian: Gaussian, names: list[str]) -> tuple[Array, Array]:
    mean, root = gaussian.mean_and_root(names)
    return mean, np.diag(root) if root.ndim == 1 else root


def _on_rows(given: Gaussian | Prediction, rows: Prediction) -> Distributions:
    if isinstance(given, Prediction):
        if not np.array_equal(given.internals.complete, rows.internals.complete):
            raise ValueError(
                "The two predictions differ in their number of rows, or in which rows have a "
                "missing value. Make both for the same complete rows."
            )
        require_same_order("The second prediction", given.internals.labels, rows.internals.labels)
        return given.internals.distributions
    mean, root = given.mean_and_root(list(map(str, range(len(rows.internals.complete)))))
    sd = root if root.ndim == 1 else np.linalg.norm(root, axis=1)
    return Normals(mean[rows.internals.complete], sd[rows.internals.complete])
