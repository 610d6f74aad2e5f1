"""All the priors of a model, as the user gave them, and the defaults for the rest."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from linbayes.models.data.columns import listing
from linbayes.models.design.base import Design
from linbayes.models.priors.data_scales import DataScales
from linbayes.models.priors.hyperparameters import Scale, ScaleLike, describe_scale, read_scale
from linbayes.models.priors.hyperpriors import Exponential, Flat
from linbayes.models.priors.noise import ConstantNoise
from linbayes.models.priors.scaled import DefaultPrior, is_crowded
from linbayes.models.priors.terms import Root, ScaledTerm, Term
from linbayes.models.priors.weights import FixedPart, Prior, flat_part
from linbayes.models.problem import Problem
from linbayes.models.statistics.factor import Statistics
from linbayes.models.statistics.rank import require_full_rank


@dataclass(frozen=True)
class PriorSet:
    weights: Prior | Flat
    sigma: Scale | float | None
    group_sd: Mapping[str, Scale | float]
    """By the name of the group term. What is None or absent takes its default."""

    @classmethod
    def read(
        cls, design: Design | None, prior: Any, sigma: ScaleLike, sigma2: ScaleLike, group_sd: Any
    ) -> "PriorSet":
        """Check the arguments of `Regression`, and against the design if there is one yet."""
        if prior is None or isinstance(prior, Mapping):
            prior = DefaultPrior(prior)
        if not isinstance(prior, Prior | Flat):
            raise TypeError(
                "prior takes lb.Whitened(), lb.Standardized(), lb.Isotropic(alpha), "
                "lb.Gaussian(mean, sd), lb.Flat(), lb.Conjugate(mean, cov), lb.GPrior(g), "
                f"lb.ARD(alpha), or a dict such as {{'x': lb.Normal(0, 5)}}, not {prior!r}."
            )
        if design is not None and isinstance(prior, Prior):
            prior.check(design)
        names = [] if design is None else [grouping.name for grouping in design.groupings]
        return cls(prior, read_scale("sigma", sigma, sigma2), _read_group_sd(names, group_sd))

    def problem(self, design: Design, statistics: Statistics) -> Problem:
        """The priors as numbers, with the defaults scaled to the data."""
        data = self.data_scales(design, statistics)
        part, groups = self._part(data), self._group_terms(data, statistics)
        # This is the order of θ: the outer coordinates of a grid should be the costly ones.
        lead = [] if statistics.lead is None else [groups.pop(statistics.lead)]
        terms = [*groups, *_merge_known([term for term in part.terms if len(term.index)])]
        terms.sort(key=lambda t: (not t.hyperparameters, t.flat, not t.relative_to_sigma))
        location, centre = np.zeros(statistics.n_coef), None
        location[: design.width] = part.location
        if part.centred:
            centre = np.zeros(statistics.n_coef)
            centre[: design.width] = data.factor.mean[:-1]
            centre[design.intercept] = 0.0
        noise = ConstantNoise(self._sigma(data))
        problem = Problem(statistics, (*lead, *terms), noise, location, design.intercept, centre)
        _require_determined(design, problem)
        return problem

    def describe(self, design: Design, statistics: Statistics) -> list[str]:
        """The priors that the model really uses, in the data's units."""
        data = self.data_scales(design, statistics)
        if isinstance(self.weights, Flat):
            lines = ["every weight ~ Flat()"]
        else:
            lines = self.weights.describe(design, self._part(data))
        for i, grouping in enumerate(design.groupings):
            tau = f"tau[{grouping.name}]"
            lines.append(
                f"{len(grouping.levels):,} effects of ({grouping.name}) ~ Normal(0, {tau})"
            )
            lines.append(describe_scale(tau, self._tau(data, statistics, i)))
        return [*lines, describe_scale("sigma", self._sigma(data))]

    @property
    def may_overrule(self) -> bool:
        """Whether the user chose a prior on the weights that could pull against the data."""
        prior = self.weights
        return bool(prior.overrides) if isinstance(prior, DefaultPrior) else prior != Flat()

    def notes(self, design: Design, statistics: Statistics) -> list[str]:
        """What a user would not expect of the defaults."""
        data = self.data_scales(design, statistics)
        if not (isinstance(self.weights, DefaultPrior) and is_crowded(data)):
            return []
        return [
            f"With {len(data.slopes):,} slopes for {statistics.n:,.0f} observations, the default prior "
            "is Standardized(alpha=HalfCauchy(1)), which learns how much to shrink."
        ]

    def data_scales(self, design: Design, statistics: Statistics) -> DataScales:
        return DataScales(
            design, statistics.fixed, self.sigma if isinstance(self.sigma, float) else None
        )

    def _part(self, data: DataScales) -> FixedPart:
        if isinstance(self.weights, Flat):
            return flat_part(data.design, data.factor, np.arange(data.design.width))
        return self.weights.part(data)

    def _sigma(self, data: DataScales) -> Scale | float:
        if self.sigma is not None:
            return self.sigma
        # σ is the noise of a row of weight 1, so it grows with the root of the weights' units.
        mean = data.unexplained_spread * math.sqrt(data.factor.total_weight / data.factor.n)
        return Scale("sigma", Exponential(1 / mean))

    def _group_terms(self, data: DataScales, statistics: Statistics) -> list[Term]:
        terms: list[Term] = []
        for i, size in enumerate(statistics.group_sizes):
            tau = self._tau(data, statistics, i)
            term = ScaledTerm.of(statistics.group_positions(i), np.ones(size), tau)
            terms.append(replace(term, groupings=(i,)))
        return terms

    def _tau(self, data: DataScales, statistics: Statistics, grouping: int) -> Scale | float:
        name = data.design.groupings[grouping].name
        if name in self.group_sd:
            return self.group_sd[name]
        mean, squares = statistics.slope_moments[grouping]
        spread = math.sqrt(squares / data.factor.total_weight) or abs(mean)
        if spread == 0:
            raise ValueError(f"The slope's variable in ({name}) is zero throughout. Drop the term.")
        return Scale("tau", Exponential(spread / data.unexplained_spread), dim="group", label=name)


def _read_group_sd(names: list[str], group_sd: Any) -> dict[str, Scale | float]:
    if group_sd is None:
        return {}
    if not names:
        raise ValueError("group_sd was given, but the model has no group term such as (1|g).")
    given = group_sd if isinstance(group_sd, Mapping) else dict.fromkeys(names, group_sd)
    spellings = {f"({name})".replace(" ", ""): name for name in names}
    scales: dict[str, Scale | float] = {}
    for key, value in given.items():
        text = str(key).replace(" ", "")
        forms = (text, f"({text})", f"(1|{text})", text.replace("0+", ""))
        name = next((spellings[form] for form in forms if form in spellings), None)
        if name is None:
            raise ValueError(f"group_sd names {key!r}, but the terms are {listing(names)}.")
        scale = read_scale("group_sd", value)
        if scale is not None:
            scales[name] = (
                replace(scale, name="tau", dim="group", label=name)
                if isinstance(scale, Scale)
                else scale
            )
    return scales


def _merge_known(terms: list[ScaledTerm]) -> list[ScaledTerm]:
    """Fixed weights with known covariances become one term, which is less work."""
    known = [term for term in terms if not (term.flat or term.scales or term.times_sigma)]
    if len(known) < 2:
        return terms
    index = np.concatenate([term.index for term in known])
    root = Root(np.concatenate([term.root.sds for term in known]))
    if any(term.correlated for term in known):
        matrix, start = np.eye(len(index)), 0
        for term in known:
            own, start = slice(start, start + term.width), start + term.width
            if term.root.matrix is not None:
                matrix[own, own] = term.root.matrix
        root = root._replace(matrix=matrix)
    return [*(term for term in terms if term not in known), ScaledTerm(index, root)]


def _require_determined(design: Design, problem: Problem) -> None:
    index, factor = problem.flat_index, problem.statistics.fixed
    if len(index):
        require_full_rank(
            factor.rows_about(problem.origin(len(factor.shift)))[:, index],
            factor.rounding[index],
            factor.n_rows,
            lambda: [design.names[j] for j in index],
            "so under a flat prior the posterior is improper. Drop a column, or give a proper "
            "prior such as prior=lb.Isotropic(alpha=1).",
        )
