"""Vectors and matrices over the coefficients, given by position or by name."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from linbayes.models.data.columns import listing
from linbayes.models.types import Array


def snapshot(values: Any, what: str) -> Any:
    """A copy in plain form: a float, an array, or a dict by name (of dicts, for a matrix)."""
    if hasattr(values, "to_pandas") and hasattr(values, "coords"):
        values = values.to_pandas()
    if hasattr(values, "to_dict") and not all(isinstance(i, int) for i in values.index):
        values = values.to_dict()
    if isinstance(values, Mapping):
        return {str(name): snapshot(value, what) for name, value in values.items()}
    try:
        array = np.array(copy.copy(values), dtype=float)
    except (TypeError, ValueError):
        raise TypeError(
            f"{what} takes numbers, by position or by coefficient name, not {values!r}."
        ) from None
    if not np.isfinite(array).all():
        raise ValueError(f"{what} must be finite, but it holds {array[~np.isfinite(array)][0]}.")
    array.flags.writeable = False
    return float(array) if array.ndim == 0 else array


def as_vector(values: Any, names: Sequence[str], what: str, default: float | None = None) -> Array:
    """One value for each name, from a `snapshot`."""
    if isinstance(values, dict):
        shown = {f"w[{name}]": name for name in names} | dict(zip(names, names, strict=True))
        values = {shown.get(name, name): value for name, value in values.items()}
        _check_names(values, names, what, complete=default is None)
        values = [values.get(name, default) for name in names]
    array = np.asarray(values, dtype=float)
    if array.shape not in ((), (len(names),)):
        raise ValueError(
            f"{what} has shape {array.shape}, but there are {len(names)} coefficients: "
            f"{listing(names)}."
        )
    return np.broadcast_to(array, len(names))


def covariance_root(cov: Any, names: Sequence[str], what: str) -> Array:
    """Standard deviations if the `snapshot` gives only variances, and else a Cholesky factor."""
    if isinstance(cov, dict) and any(isinstance(row, dict) for row in cov.values()):
        _check_names(cov, names, what, complete=True)
        cov = np.array([as_vector(cov[name], names, what) for name in names])
    if np.ndim(cov) < 2:
        return np.sqrt(require_positive(as_vector(cov, names, what), what))
    if cov.shape != (len(names), len(names)):
        raise ValueError(f"{what} has shape {cov.shape}, but there are {len(names)} coefficients.")
    sd = np.sqrt(require_positive(cov.diagonal(), f"The diagonal of {what}"))
    if np.any(np.abs(cov - cov.T) > 1e-6 * np.outer(sd, sd)):
        raise ValueError(f"{what} must be symmetric.")
    try:
        return np.asarray(np.linalg.cholesky((cov + cov.T) / 2))
    except np.linalg.LinAlgError:
        raise ValueError(f"{what} must be positive definite.") from None


def require_positive(values: Array, what: str) -> Array:
    if np.any(values <= 0):
        raise ValueError(f"{what} must be positive, but it holds {values.min():g}.")
    return values


def _check_names(given: Mapping[str, Any], names: Sequence[str], what: str, complete: bool) -> None:
    known = set(names)
    if unknown := [name for name in given if name not in known]:
        raise ValueError(
            f"{what} names {listing(unknown)}, but the coefficients are {listing(names)}."
        )
    if complete and (absent := [name for name in names if name not in given]):
        raise ValueError(f"{what} has no value for {listing(absent)}.")
