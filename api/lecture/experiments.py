"""The two thought experiments, run on any design."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from linbayes.arguments import require_counts, require_kind
from linbayes.inference.simulation.coverage import simulate_intervals
from linbayes.inference.simulation.data import observations
from linbayes.inference.simulation.sampling_distribution import DataSets, Replicates, assess
from linbayes.models.data.columns import listing
from linbayes.models.data.inputs import RowsLike
from linbayes.models.priors.fixed.by_name import as_vector, snapshot
from linbayes.models.priors.hyperpriors import positive_number
from linbayes.models.types import Array, Indices, Seed
from linbayes.regression import Regression
from linbayes.results.labels import CI_PROB, WeightsLike, interval

Estimator = Literal["ml", "map", "sigma2_ml", "sigma2_unbiased"] | Callable[[Array, Array], Any]

_BUILT_IN = ("ml", "map", "sigma2_ml", "sigma2_unbiased")


def frequentist_experiment(
    design: Regression | RowsLike,
    w: WeightsLike,
    sigma: float,
    estimator: Estimator = "ml",
    *,
    n: int | Sequence[int] | None = None,
    penalty: float | Sequence[float] | None = None,
    truth: ArrayLike | None = None,
    replications: int = 2000,
    seed: Seed = None,
) -> xr.Dataset:
    """Fix the truth, draw many data sets y = Xw + ε, and apply an estimator to each.

    With one seed, every estimator and every penalty sees the same data sets.

    Parameters
    ----------
    design
        A `Regression` with no group terms, whose rows are used, or a matrix or table X. Weighted
        rows are multiplied by the roots of their weights.
    w, sigma
        The true weights, by position or by name, and the true sd of the noise.
    estimator
        For the weights "ml", or "map" with `penalty`; for the noise variance "sigma2_ml" or
        "sigma2_unbiased"; or any function of ``(X, y)`` that returns a number or a vector.
    n
        A number of rows, or a list of them. They are spread evenly through the design, with
        repeats if it has too few.
    penalty
        λ = σ²/α² for "map", or a list of them.
    truth
        What a function estimates, if that is not `w`.

    Returns
    -------
    ``estimate`` along ``replication``, ``truth``, and ``bias``, ``variance`` and ``mse``. Each of
    these three has its Monte Carlo error, as in ``bias_mcse``, and for a built-in estimator its
    exact value, as in ``bias_exact``. A list for `n` or `penalty` adds that dimension.
    """
    X, names = _design_matrix(design)
    w, sigma = as_vector(snapshot(w, "w"), names, "w"), positive_number(np.asarray(sigma), "sigma")
    _require_replications(replications)
    sizes, penalties = _sizes(len(X) if n is None else n), _penalties(estimator, penalty)
    truth, truth_dims = _truth(estimator, truth, w, sigma)

    rng, results = np.random.default_rng(seed), []
    for size in sizes.flat:
        rows = (2 * np.arange(size) + 1) * len(X) // (2 * size)
        data = DataSets(X[rows], w, sigma, replications, rng)
        for value in penalties.flat:
            estimates = _estimate(data, estimator, value, names)
            _check_estimates(estimates.values, truth)
            results.append({"estimate": estimates.values, **assess(estimates, truth)})

    coords = {name: axis for name, axis in {"n": sizes, "penalty": penalties}.items() if axis.ndim}
    variables = {"truth": xr.Variable(truth_dims, truth.copy(), fastpath=True)}
    for name in results[0]:
        values = np.array([result[name] for result in results])
        dims = (*coords, *["replication"] * (name == "estimate"), *truth_dims)
        shape = sizes.shape + penalties.shape + values.shape[1:]
        variables[name] = xr.Variable(dims, values.reshape(shape), fastpath=True)
    return xr.Dataset(variables, coords | ({"coef": list(names)} if "coef" in truth_dims else {}))


def bayesian_experiment(
    model: Regression, *, replications: int = 500, ci_prob: float = CI_PROB, seed: Seed = None
) -> xr.Dataset:
    """Draw truths from the model's prior, data on its rows from each, and infer.

    Along ``interval``, "credible" is the exact posterior with its mean and equal-tailed interval.
    "confidence" is `ols` with its t interval, and is absent where `ols` has none. A prior that is
    scaled to the data keeps the numbers that the real data gave it.

    Returns
    -------
    Along ``replication`` and ``coef``: ``truth``, and each interval's ``estimate``, ``lower``,
    ``upper`` and ``covered``. Averaged over replications: ``coverage`` with ``coverage_mcse``, its
    ``width``, and the estimate's ``mse``.
    """
    require_kind("model", model, Regression, "a Regression")
    _require_replications(replications)
    ends, classical = interval(ci_prob)[0], _has_confidence_intervals(model)
    rng = np.random.default_rng(seed)
    truths, found = simulate_intervals(model.internals.model, replications, ends, classical, rng)

    coords = {
        "interval": ["credible", "confidence"][: len(found)],
        "coef": model.internals.labels.coef,
    }
    dims = ("interval", "replication", "coef")
    variables = {
        name: (dims, found[:, :, i]) for i, name in enumerate(["estimate", "lower", "upper"])
    }
    result = xr.Dataset({"truth": (dims[1:], truths), **variables}, coords)
    covered = (result["lower"] <= result["truth"]) & (result["truth"] <= result["upper"])
    return result.assign(
        covered=covered,
        coverage=covered.mean("replication"),
        coverage_mcse=covered.std("replication") / np.sqrt(replications - 1),
        width=(result["upper"] - result["lower"]).mean("replication"),
        mse=((result["estimate"] - result["truth"]) ** 2).mean("replication"),
    )


def _has_confidence_intervals(model: Regression) -> bool:
    try:
        return model.ols().df_resid > 0
    except ValueError:  # groups, or dependent columns
        return False


def _design_matrix(design: Any) -> tuple[Array, Sequence[str]]:
    if not isinstance(design, Regression):
        if not np.ndim(design):
            raise TypeError(f"design takes a Regression, or a matrix or table X, not {design!r}.")
        design = Regression.from_arrays(design, np.zeros(len(design)))
    model = design.internals.model
    model.design.require_fixed("The frequentist experiment", "To keep it, use bayesian_experiment.")
    parts = [
        batch.X if batch.weights is None else batch.X * np.sqrt(batch.weights)[:, None]
        for batch in observations(model, "The frequentist experiment")
    ]
    return np.vstack(parts), design.coef_names


def _require_replications(replications: int) -> None:
    require_counts(replications=replications)
    if replications < 2:
        raise ValueError("replications must be at least 2, to give a variance.")


def _sizes(n: int | Sequence[int]) -> Indices:
    sizes = np.array(n)
    if sizes.ndim > 1 or not sizes.size:
        raise ValueError(f"n takes a number of rows or a list of them, not {n!r}.")
    for size in sizes.ravel().tolist():
        require_counts(n=size)
    return sizes


def _penalties(estimator: Estimator, penalty: ArrayLike | None) -> Array:
    if not callable(estimator) and estimator not in _BUILT_IN:
        raise ValueError(
            f"estimator takes {listing(_BUILT_IN)} or a function of (X, y), not {estimator!r}."
        )
    if (estimator == "map") != (penalty is not None):
        raise ValueError('penalty, which is sigma² / alpha², goes with estimator="map": give both.')
    penalties = np.array(0.0 if penalty is None else snapshot(np.asarray(penalty), "penalty"))
    if penalties.ndim > 1 or not penalties.size or np.any(penalties < 0):
        raise ValueError(f"penalty takes a number from 0 up, or a list of them, not {penalty!r}.")
    return penalties


def _truth(
    estimator: Estimator, truth: ArrayLike | None, w: Array, sigma: float
) -> tuple[Array, tuple[str, ...]]:
    if truth is None:
        of_noise = estimator in ("sigma2_ml", "sigma2_unbiased")
        return (np.array(sigma**2), ()) if of_noise else (w, ("coef",))
    if not callable(estimator):
        raise ValueError(f"truth is for an estimator of your own; {estimator!r} knows its target.")
    given = np.array(snapshot(np.asarray(truth), "truth"))
    if given.ndim > 1:
        raise ValueError(f"truth takes a number or a vector, and has shape {given.shape}.")
    return given, ("entry",) * given.ndim


def _estimate(
    data: DataSets, estimator: Estimator, penalty: float, names: Sequence[str]
) -> Replicates:
    if callable(estimator):
        return data.apply(estimator)
    if not penalty:
        data.require_unique(names)
    if estimator in ("ml", "map"):
        return data.ridge(penalty)
    return data.noise_variance(unbiased=estimator == "sigma2_unbiased")


def _check_estimates(values: Array, truth: Array) -> None:
    if values.shape[1:] != truth.shape:
        raise ValueError(
            f"The estimator returns shape {values.shape[1:]}, but its target has shape "
            f"{truth.shape}. If it does not estimate w, say what it does with truth=."
        )
    if not np.isfinite(values).all():
        raise ValueError("The estimator returned NaN or infinity for some data set.")
