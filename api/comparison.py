"""Models of the same rows, side by side."""

import hashlib
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import softmax

from linbayes.analytic.choice import TOLERANCE
from linbayes.analytic.leave_one_out import LeaveOneOut, leave_one_out
from linbayes.arguments import require_flags
from linbayes.models.data.columns import listing
from linbayes.models.model import Model
from linbayes.models.priors.hyperparameters import Hyperparameter
from linbayes.models.types import EPS, Array, Indices
from linbayes.regression import Regression
from linbayes.results.display import noted
from linbayes.results.posterior import Posterior
from linbayes.results.user_model import rows as own_rows
from linbayes.results.user_model.posterior import ModelPosterior

if TYPE_CHECKING:
    from linbayes.analytic.user_model.exact import ModelExact

type Comparable = Regression | Posterior | ModelPosterior


def compare[Name: Hashable](models: Mapping[Name, Comparable], *, loo: bool = True) -> pd.DataFrame:
    """Compare models of the same rows by their evidence and by exact leave-one-out.

    Parameters
    ----------
    models
        Regressions or exact posteriors by name, such as ``{"line": line, "mine": lb.exact(mine)}``.
    loo
        Whether to add the leave-one-out columns, whose cost grows with the number of rows.

    Returns
    -------
    A row for each model, the best first: by evidence, or by elpd where the evidence is undefined.

    - ``log_evidence``: log p(y). Only if every prior is proper.
    - ``log_bayes_factor``, ``bayes_factor``: against the model with the highest evidence.
    - ``probability``: the model's posterior probability, if all were equally likely before. These
      three appear under improper priors only if the improper part is common to all the models.
    - ``elpd``, ``se``, ``p_loo``: Σ log p(yᵢ | y₋ᵢ), its standard error, and the effective number
      of parameters.
    - ``elpd_diff``, ``dse``: the difference from the highest elpd, and its standard error.

    A note below the table says why a column is absent, and names any parameter that has
    different priors in the models that share it.
    """
    require_flags(loo=loo)
    posteriors = posteriors_of(models)
    fitted = {n: p.internals.model for n, p in posteriors.items() if isinstance(p, Posterior)}
    own = {n: p.internals.exact for n, p in posteriors.items() if isinstance(p, ModelPosterior)}
    rows = {name: _Observed.of(model) for name, model in fitted.items() if model.sources}
    notes = _require_same_rows(fitted, rows) if fitted else []
    for name, exact in own.items():
        with _blaming(name):
            rows[name] = _Observed.of_own(exact)
    notes += _require_own_rows(own, fitted, rows)
    columns: dict[str, Array] = {}
    if (obstacle := _no_bayes_factors(fitted, own, rows)) is None:
        logs = np.array(
            [posterior.internals.exact.log_evidence for posterior in posteriors.values()]
        )
        if all(model.problem.proper for model in fitted.values()):
            columns["log_evidence"] = logs
        else:
            notes.append("The models share an improper prior, so only ratios of evidence exist.")
        ratios = logs - logs.max()
        columns |= {"log_bayes_factor": ratios, "bayes_factor": np.exp(ratios)}
        columns["probability"] = softmax(logs)
        notes += _unlike_priors(fitted)
    else:
        notes.append(f"No Bayes factors: {obstacle}")
    if loo and len(rows) == len(posteriors):
        results = {name: _leave_one_out(name, each) for name, each in posteriors.items()}
        columns |= _elpd_columns(list(results.values()))
        notes += [
            f"{name!r}: {note}"
            for name, exact in own.items()
            for note in own_rows.notes(exact, results[name])
        ]
    elif loo:
        absent = next(name for name in fitted if name not in rows)
        notes.append(f"No leave-one-out: {absent!r} was saved without its rows.")
    if not columns:
        raise ValueError(" ".join(notes))
    table = pd.DataFrame(columns, pd.Index(list(posteriors), name="model", tupleize_cols=False))
    return noted(table.sort_values(table.columns[0], ascending=False, kind="stable"), notes)


@contextmanager
def _blaming(name: object) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Model {name!r}: {error}") from error


def posteriors_of[Name](
    models: Mapping[Name, Comparable], tolerance: float = TOLERANCE
) -> dict[Name, Posterior | ModelPosterior]:
    """Each model's posterior. An error names the model at fault."""
    if not isinstance(models, Mapping):
        raise TypeError(
            'compare takes a dict of models by name, such as {"line": line, "curve": curve}, not '
            f"{type(models).__name__}."
        )
    if not models:
        raise ValueError("There are no models to compare.")
    posteriors = {}
    for name, model in models.items():
        if not isinstance(model, Regression | Posterior | ModelPosterior):
            raise TypeError(
                f"Model {name!r} must be a Regression or a Posterior, not {type(model).__name__}. "
                "For a PyMC or Bambi model, give lb.exact(model)."
            )
        with _blaming(name):
            solved = model.exact(tolerance=tolerance) if isinstance(model, Regression) else model
        posteriors[name] = solved
    return posteriors


def _leave_one_out(name: object, posterior: Posterior | ModelPosterior) -> LeaveOneOut:
    with _blaming(name):
        if isinstance(posterior, ModelPosterior):
            return own_rows.leave_one_out(posterior.internals.exact)
        batches = partial(posterior.internals.model.together, "Leave-one-out")
        return leave_one_out(posterior.internals.exact, batches)


def _elpd_columns(results: list[LeaveOneOut]) -> dict[str, Array]:
    counts, pointwise = results[0].counts, np.array([result.left_out for result in results])

    def standard_error(terms: Array) -> Array:
        deviations = terms - (terms @ counts / counts.sum())[:, None]
        return np.asarray(np.sqrt(deviations**2 @ counts))

    elpd = pointwise @ counts
    return {
        "elpd": elpd,
        "se": standard_error(pointwise),
        "p_loo": np.array([result.included @ counts for result in results]) - elpd,
        "elpd_diff": elpd - elpd.max(),
        "dse": standard_error(pointwise - pointwise[elpd.argmax()]),
    }


class _Observed(NamedTuple):
    """What is compared of a model's rows."""

    y: Array
    rounding: Array
    """How far each y may have moved when an offset was taken off and put back."""
    counts: Array
    labels: NDArray[np.object_] | None
    """None if no row was dropped: the tables may then be the same but for their index."""
    columns: dict[int, bytes]
    """A digest of each fixed column that an improper prior concerns."""
    measures: frozenset[str] = frozenset(["continuous"])

    @classmethod
    def of_own(cls, exact: "ModelExact") -> "_Observed":
        parts = own_rows.observations(exact)
        y, measures = np.concatenate([v.values for v in parts]), frozenset(v.measure for v in parts)
        return cls(y, np.zeros(len(y)), np.ones(len(y)), None, {}, measures)

    @classmethod
    def of(cls, model: Model) -> "_Observed":
        terms = [t for t in model.problem.terms if t.flat or _improper(t.hyperparameters)]
        digests = {
            int(j): hashlib.blake2b() for t in terms for j in t.index if j < model.design.width
        }
        y, rounding, counts, labels = [], [], [], []
        for batch in model.batches("compare"):
            y.append(np.array(batch.observed))
            rounding.append(EPS * np.abs(batch.with_offset(np.zeros(len(batch)))))
            counts.append(batch.repeats)
            if model.n_dropped and batch.labels is not None:
                labels.append(np.asarray(batch.labels))
            for j, digest in digests.items():
                digest.update((batch.X[:, j] + 0.0).tobytes())  # the sum turns −0 into 0
        every = np.concatenate(labels) if sum(map(len, labels)) == model.statistics.n_rows else None
        columns = {j: digest.digest() for j, digest in digests.items()}
        return cls(
            np.concatenate(y), np.concatenate(rounding), np.concatenate(counts), every, columns
        )


def _require_same_rows[Name](
    models: Mapping[Name, Model], rows: Mapping[Name, _Observed]
) -> list[str]:
    """Raise if the models' rows differ. Returns a note for each model that cannot be checked."""
    first, notes = next(iter(rows or models)), []
    for name, model in models.items():
        a, b = models[first].statistics.fixed, model.statistics.fixed
        if (a.n_rows, a.n) != (b.n_rows, b.n):
            fault = "different rows"
        elif name in rows:
            fault = _difference(rows[first], rows[name])
        elif set(model.design.offsets) != set(models[first].design.offsets):
            # The factors are of different remainders of the response.
            same = model.design.response == models[first].design.response
            fault = "" if same else "different responses"
            notes.append(
                f"{name!r} was saved without its rows and differs from {first!r} in its offset, so "
                "only the name and the length of their responses could be checked to agree."
            )
        else:  # only the factor is left to judge by
            gaps = np.abs([a.mean[-1] - b.mean[-1], a.sd[-1] - b.sd[-1]])
            same = gaps.max() <= 1e-9 * a.sd[-1] + 1e-14 * abs(a.mean[-1])
            fault = "" if same else "different responses or weights"
        if fault:
            sizes = [
                f"{f.n_rows:,} rows" + f", {f.n:,.0f} with repeats" * (f.n != f.n_rows)
                for f in (a, b)
            ]
            raise _not_comparable(f"{first!r} ({sizes[0]})", f"{name!r} ({sizes[1]})", fault)
    return notes


def _require_own_rows[Name](
    own: Mapping[Name, "ModelExact"], fitted: Mapping[Name, Model], rows: Mapping[Name, _Observed]
) -> list[str]:
    """As `_require_same_rows`, for users' own models."""
    notes = []
    for name in own:
        first, theirs = next(iter(rows.items()))
        ours = rows[name]
        if fault := _difference(theirs, ours):
            a, b = (f"{key!r} ({len(rows[key].y):,} rows)" for key in (first, name))
            raise _not_comparable(a, b, fault)
        for other in (key for key in fitted if key not in rows):
            if fitted[other].statistics.n != len(ours.y):
                raise _not_comparable(repr(other), repr(name), "different rows")
            notes.append(f"{other!r} was saved without its rows, so only their number is checked.")
        if ours.measures != theirs.measures:
            a, b = (" and ".join(sorted(each.measures)) for each in (theirs, ours))
            notes.append(
                f"{first!r} takes the response as {a} and {name!r} as {b}. A probability beside a "
                "density depends on the units of y, so this comparison may mean nothing."
            )
    return list(dict.fromkeys(notes))


def _not_comparable(first: str, second: str, fault: str) -> ValueError:
    return ValueError(
        f"{first} and {second} were fitted to {fault}, so they cannot be compared. Fit every model "
        "to the same response on the same rows, in the same order; drop the rows with a missing "
        "value first."
    )


def _difference(a: _Observed, b: _Observed) -> str:
    if len(a.y) != len(b.y):
        return "different rows"
    ours, theirs = a.labels, b.labels
    if ours is not None and theirs is not None and not pd.Index(ours).equals(pd.Index(theirs)):
        return "different rows"
    if not np.allclose(a.y, b.y, rtol=1e-14, atol=a.rounding + b.rounding):
        return "different responses"
    return "" if np.array_equal(a.counts, b.counts) else "different counts"


def _unlike_priors[Name](models: Mapping[Name, Model]) -> list[str]:
    """A note on the parameters whose priors differ, as defaults can without being asked to."""
    first: dict[str, tuple[Name, str]] = {}
    unlike: dict[tuple[Name, Name], list[str]] = {}
    for name, model in models.items():
        for parameter, prior in model.used_priors.by_parameter(model.design).items():
            other, its_prior = first.setdefault(parameter, (name, prior))
            if prior != its_prior:
                unlike.setdefault((other, name), []).append(parameter)
    return [
        f"{a!r} and {b!r} have different priors for {listing(parameters)}, and their Bayes factor "
        "weighs that too. Print the models to see them."
        for (a, b), parameters in unlike.items()
    ]


def _improper(hyperparameters: tuple[Hyperparameter, ...]) -> list[Hyperparameter]:
    """With no `dim`, which says nothing of the prior."""
    return [replace(each, dim=None) for each in hyperparameters if not each.proper]


def _no_bayes_factors[Name](
    fitted: Mapping[Name, Model], own: Mapping[Name, "ModelExact"], rows: Mapping[Name, _Observed]
) -> str | None:
    """Why there are none. An improper prior of a user's own model is never known to be shared."""
    for name, exact in own.items():
        if exact.reading.unnormalised:
            return f"the evidence of {name!r} is not defined {exact.reading.unnormalised}"
    if own:
        improper = [name for name, model in fitted.items() if not model.problem.proper]
        return f"{improper[0]!r} has an improper prior. Give proper priors." if improper else None
    if (odd := _unshared_improper_part(fitted, rows)) is None:
        return None
    return (
        f"the improper priors of {odd[0]!r} and {odd[1]!r} are not known to be the same, so their "
        "constants do not cancel. Give proper priors."
    )


def _unshared_improper_part[Name](
    models: Mapping[Name, Model], rows: Mapping[Name, _Observed]
) -> tuple[Name, Name] | None:
    """Two models whose improper priors differ, if there are any."""
    parts = {name: _improper_part(model, rows.get(name)) for name, model in models.items()}
    first = next(iter(parts))
    return next(((first, name) for name, part in parts.items() if part != parts[first]), None)


def _improper_part(model: Model, rows: _Observed | None) -> dict[str, Hashable]:
    """The improper factors of a prior, with what gives each parameter its meaning."""
    problem, design = model.problem, model.design

    def columns(index: Indices) -> frozenset[Hashable]:
        fixed = (int(j) for j in index if j < design.width)
        # Without the rows, no column but the intercept can be shown to equal another model's.
        return frozenset(
            "ones" if j == design.intercept else rows.columns[j] if rows else object()
            for j in fixed
        )

    part: dict[str, Hashable] = {"flat weights": columns(problem.flat_index)}
    for term in problem.terms:
        for scale in _improper(term.hyperparameters):
            kind = None if scale.name == "tau" else type(model.priors.weights)
            part[str(scale)] = scale, kind, columns(term.index)
    for sigma in _improper(problem.noise.hyperparameters):
        # σ is the noise of a row of weight 1, so other weights make it another parameter.
        units = round(model.statistics.log_precision / model.statistics.n, 9)
        part[str(sigma)] = sigma, units, design.noise.strata
    return part
