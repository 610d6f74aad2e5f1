"""Models of the same rows, side by side."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import softmax

from linbayes.analytic.choice import TOLERANCE
from linbayes.analytic.leave_one_out import LeaveOneOut, leave_one_out
from linbayes.arguments import require_flags
from linbayes.comparison.bayes_factors import no_bayes_factors, potentials, unlike_priors
from linbayes.comparison.same_rows import Observed, require_own_rows, require_same_rows
from linbayes.models.data.columns import listing
from linbayes.models.types import Array
from linbayes.regression import Regression
from linbayes.results.display import noted
from linbayes.results.posterior import Posterior
from linbayes.results.series import NO_FORECASTS, runs_in_time
from linbayes.results.user_model import rows as own_rows
from linbayes.results.user_model.posterior import ModelPosterior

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
    rows = {name: Observed.of(model) for name, model in fitted.items() if model.sources}
    notes = require_same_rows(fitted, rows) if fitted else []
    for name, exact in own.items():
        with _blaming(name):
            rows[name] = Observed.of_own(exact)
    notes += require_own_rows(own, fitted, rows)
    columns: dict[str, Array] = {}
    if (obstacle := no_bayes_factors(fitted, own, rows)) is None:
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
        notes += unlike_priors(fitted) + potentials(own)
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
        if timed := [name for name, model in fitted.items() if runs_in_time(model)]:
            notes.append(f"The elpd of {listing(timed)}: {NO_FORECASTS}")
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
