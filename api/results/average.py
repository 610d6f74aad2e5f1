"""The average over every subset of a model's terms, with labels."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import betaln

from linbayes.analytic.averaging.evidence import Evidence
from linbayes.analytic.averaging.rule import AveragedRule
from linbayes.analytic.averaging.subsets import Choice, Subsets
from linbayes.analytic.gaussian.functions import Combinations
from linbayes.analytic.mixture.linear import Linear
from linbayes.arguments import as_names, require_counts
from linbayes.models.data.batch import Batch
from linbayes.models.data.columns import listing
from linbayes.models.data.progress import working
from linbayes.models.design.arrays import ArrayDesign
from linbayes.models.design.base import FixedTerm
from linbayes.models.model import Model
from linbayes.models.priors.fixed.scaled import Whitened
from linbayes.models.priors.fixed.weights import GPrior
from linbayes.models.priors.hyperpriors import positive_number
from linbayes.models.problem import Problem
from linbayes.models.statistics.factor import triangle
from linbayes.models.statistics.factor_columns import select_columns
from linbayes.models.statistics.rank import require_full_rank
from linbayes.models.types import Array
from linbayes.results.display import Section, noted
from linbayes.results.fit import Fit

if TYPE_CHECKING:
    import xarray as xr

    from linbayes.regression import Regression

#: A quantile this small, in sds, lies in the point mass of the subsets that lack the weight.
AT_ZERO = 1e-100


class ModelAverage(Fit):
    """The posterior averaged over subsets of the terms, from `Regression.average`.

    It reports the weights alone. One is exactly 0 in the subsets that lack its term.
    """

    def __init__(
        self,
        regression: "Regression",
        keep: str | Sequence[str],
        beta_binomial: tuple[float, float] | None,
    ) -> None:
        super().__init__(regression, regression.internals)
        model = self._model
        _require_averageable(model)
        self._terms = [term for term in model.design.terms if term.factors]
        choices, shapes = _choices(self._terms, keep), _beta_shapes(beta_binomial)
        _require_own_coding(self._terms, choices, model.design.numeric_parts)
        with working("Averaging"):
            self._subsets = Subsets(_centred_triangle(model), choices)
            self._evidence = Evidence(self._subsets, self._problem_of)
        log_prior: Array = np.zeros(len(self._subsets))
        if shapes:
            free = self._subsets.members[[not choice.stays for choice in choices]]
            log_prior += betaln(shapes[0] + free.sum(axis=0), shapes[1] + (~free).sum(axis=0))
        self._prior = np.exp(log_prior - np.logaddexp.reduce(log_prior))
        self._rule = AveragedRule(model.problem, self._subsets, self._evidence, log_prior)
        self._weights = Linear(self._rule, Combinations(np.eye(self._n_coef)))

    @property
    def inclusion(self) -> "xr.DataArray":
        """The posterior probability that each term is in the model, along `term`."""
        return self._along_terms("inclusion", self._rule.probabilities)

    @property
    def prior_inclusion(self) -> "xr.DataArray":
        """The same before the data. A margin's is higher, since its interactions need it."""
        return self._along_terms("prior_inclusion", self._prior)

    @property
    def error(self) -> float:
        """A cautious estimate of the error in any subset's log evidence."""
        return self._evidence.error

    def best(self, n: int = 5) -> pd.DataFrame:
        """The `n` most probable subsets, with log Bayes factors against the smallest one."""
        require_counts(n=n)
        probabilities, logs = self._rule.probabilities, self._evidence.logs
        top = np.lexsort([-logs, -probabilities])[:n]
        names = np.array([term.name for term in self._terms])
        labels = [" + ".join(names[own]) or "1" for own in self._subsets.members.T[top]]
        factors = logs[top] - logs[self._subsets.sizes.argmin()]
        columns = {"probability": probabilities[top], "log_bayes_factor": factors}
        return noted(pd.DataFrame(columns, labels), ())

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        return self._padded(self._weights.mean), self._padded(self._weights.sd)

    def _quantiles(self, q: Array) -> Array:
        found = self._weights.quantile(q)
        return self._padded(np.where(np.abs(found) < AT_ZERO * self._weights.sd, 0.0, found))

    def _padded(self, weights: Array) -> Array:
        unknown = np.full((*weights.shape[:-1], len(self._labels.hyperparameters)), np.nan)
        return np.concatenate([weights, unknown], axis=-1)

    def _predict(self, batch: Batch, noise: bool) -> Linear:
        return Linear.of_rows(self._rule, self._model.problem, batch, noise)

    def _problem_of(self, subset: int) -> Problem:
        """The model's priors, placed afresh on the subset's own columns."""
        model, at = self._model, self._model.design.intercept or 0
        kept = np.insert(self._subsets.members[:, subset].repeat(self._subsets.widths), at, True)
        design = ArrayDesign(int(kept.sum()), ones=int(kept[:at].sum()))
        return model.used_priors.problem(
            design, select_columns(model.statistics.fixed, kept.nonzero()[0])
        )

    def _along_terms(self, name: str, probabilities: Array) -> "xr.DataArray":
        import xarray as xr

        terms = pd.Index([term.name for term in self._terms], dtype=object)
        values = np.minimum([probabilities[own].sum() for own in self._subsets.members], 1.0)
        return xr.DataArray(values, {"term": terms}, "term", name)

    def _sections(self) -> Sequence[Section]:
        both = {"prior": self.prior_inclusion.to_series(), "inclusion": self.inclusion.to_series()}
        return [
            f"Average over {len(self._subsets):,} subsets of {self._title}",
            pd.DataFrame(both).rename_axis(None).map("{:.3f}".format),
            "",
            self.best().map("{:.3f}".format),
            *self._notes(),
        ]


def _require_averageable(model: Model) -> None:
    design = model.design
    design.require_fixed("average()", "To keep it, rank the models by lb.compare.")
    if design.intercept is None or design.width < 2:
        raise ValueError("average() needs an intercept, and at least one other term.")
    prior = model.used_priors.weights
    if not (isinstance(prior, GPrior) or (isinstance(prior, Whitened) and not prior.overrides)):
        raise ValueError(
            "average() needs prior=lb.GPrior(g) or prior=lb.Whitened() with no overrides, which "
            f"mean the same on any subset. This model has {prior!r}."
        )


def _centred_triangle(model: Model) -> Array:
    factor, at = model.statistics.fixed, model.design.intercept or 0
    if factor.n_rows <= model.design.width:
        raise ValueError(
            f"average() needs more rows than weights, and has {factor.n_rows:,} rows for "
            f"{model.design.width:,}. Drop a term."
        )
    rows = np.delete(factor.rows_about(factor.mean), at, axis=1)
    names = [*np.delete(model.design.names, at).tolist(), model.design.response]
    require_full_rank(
        rows, np.delete(factor.rounding, at), factor.n_rows - 1, lambda: names,
        "so the subsets cannot be told apart. Drop a term.",
    )  # fmt: skip
    return triangle(rows)


def _choices(terms: Sequence[FixedTerm], keep: str | Sequence[str]) -> list[Choice]:
    names = [term.name for term in terms]
    keep = as_names(keep)
    if not set(keep) <= {"Intercept", *names}:
        raise ValueError(f"keep takes some of the terms {listing(names)}, not {keep!r}.")
    kept = [term.factors for term in terms if term.name in keep]
    return [
        Choice(
            len(term.columns),
            [j for j, earlier in enumerate(terms[:i]) if earlier.factors < term.factors],
            any(term.factors <= factors for factors in kept),
        )
        for i, term in enumerate(terms)
    ]


def _require_own_coding(
    terms: Sequence[FixedTerm], choices: Sequence[Choice], numeric_parts: Sequence[str]
) -> None:
    """In ``a:x + b:x`` the second term has no column for its first level, since the first term
    spans x. A subset with the second alone would not be the model that its name says.
    """
    numbers = [numeric_parts[term.columns[0]] for term in terms]
    for j, i in combinations(range(len(terms)), 2):
        shared = terms[i].factors & terms[j].factors
        if not shared or numbers[i] != numbers[j] or choices[j].stays:
            continue
        if not any(shared <= terms[k].factors for k in choices[i].margins):
            raise ValueError(
                f"The columns of {terms[i].name} are coded against those of {terms[j].name}, and "
                f"mean something else without them. Add the term that they share, "
                f"{':'.join(sorted(shared))}, or pass keep={terms[j].name!r}."
            )


def _beta_shapes(given: object) -> list[float]:
    if given is None:
        return []
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise TypeError(f"beta_binomial takes two shapes, such as (1, 1), not {given!r}.")
    return [positive_number(shape, "Each shape of beta_binomial") for shape in given]
