"""All the priors of a model: as the user gave them, or with the defaults filled in."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from linbayes.models.design.base import Design
from linbayes.models.noise.kinds import (
    default_sigma,
    describe_noise,
    noise_of,
    read_sigma,
    require_one_sigma,
)
from linbayes.models.priors.fixed.data_scales import DataScales
from linbayes.models.priors.fixed.scaled import DefaultPrior
from linbayes.models.priors.fixed.weights import FlatWeights, Prior
from linbayes.models.priors.groups import GroupPriors, tau_name, tau_terms
from linbayes.models.priors.hyperparameters import Scale, ScaleLike, describe_scale
from linbayes.models.priors.hyperpriors import Flat
from linbayes.models.priors.smooths import describe_smooths, smooth_terms, with_smooth_defaults
from linbayes.models.priors.terms import Root, ScaledTerm
from linbayes.models.problem import Problem
from linbayes.models.statistics.factor import Statistics
from linbayes.models.statistics.factor_columns import select_columns
from linbayes.models.statistics.rank import require_full_rank


@dataclass(frozen=True)
class PriorSet:
    weights: Prior | Flat
    sigma: Scale | float | None
    groups: GroupPriors
    widened: tuple[str, ...] = ()
    """The defaults that were given more room than usual."""

    @classmethod
    def read(
        cls,
        design: Design | None,
        prior: object,
        sigma: ScaleLike,
        sigma2: ScaleLike,
        group_sd: object = None,
        group_corr: object = None,
        length: object = None,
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
            prior.check(design.unpenalised)
        groups = GroupPriors.read(design, group_sd, group_corr, length)
        return cls(prior, read_sigma(design, sigma, sigma2), groups)

    @property
    def on_weights(self) -> Prior:
        """`weights` as a `Prior`, which `Flat` is not, since it is a hyperprior too."""
        return FlatWeights() if isinstance(self.weights, Flat) else self.weights

    def defaults(self, design: Design) -> list[str]:
        """The names of the widths that are left to a default."""
        taus = [tau_name(term) for term in tau_terms(design) if term not in self.groups.sds]
        return self.on_weights.defaults(design) + taus + ["sigma"] * (self.sigma is None)

    def with_defaults(
        self, design: Design, statistics: Statistics, widening: Mapping[str, float]
    ) -> "PriorSet":
        """With each default scaled to the data, and times its factor in `widening` if it has one.

        Only such a set can give a `problem`, or describe itself.
        """
        data, weights, sigma = self.data_scales(design, statistics), self.weights, self.sigma
        if isinstance(weights, Prior):
            weights = weights.with_defaults(data, widening)
        groups = self.groups.with_defaults(data, statistics, widening)
        groups = replace(groups, sds=with_smooth_defaults(groups.sds, design, data, widening))
        if sigma is None:
            sigma = default_sigma(data, statistics, widening.get("sigma", 1.0))
        return PriorSet(weights, sigma, groups, tuple(widening))

    def problem(self, design: Design, statistics: Statistics) -> Problem:
        """The priors as numbers."""
        assert self.sigma is not None
        data = self.data_scales(design, statistics)
        part, groups = self.on_weights.part(data), self.groups.terms(data, statistics)
        # This is the order of θ: the outer coordinates of a grid should be the costly ones.
        absorbed = [] if statistics.absorbed is None else [groups.pop(statistics.absorbed)]
        smooths = smooth_terms(design, self.groups.sds)
        terms = [*groups, *smooths, *_merge_known([t for t in part.terms if len(t.index)])]
        terms.sort(key=lambda t: (not t.hyperparameters, t.flat, not t.relative_to_sigma))
        location, centre = np.zeros(statistics.n_coef), None
        location[: len(part.location)] = part.location
        if part.centred:
            centre = np.zeros(statistics.n_coef)
            centre[: design.width] = statistics.fixed.mean[:-1]
            centre[design.intercept] = 0.0
        noise = noise_of(self.sigma, data, statistics)
        require_one_sigma(design, self.weights, terms)
        problem = Problem(
            statistics, (*absorbed, *terms), noise, location, design.intercept, centre
        )
        _require_determined(design, problem)
        return problem

    def describe(self, design: Design, statistics: Statistics) -> list[str]:
        """The priors that the model really uses, in the data's units."""
        assert self.sigma is not None
        data = self.data_scales(design, statistics)
        lines = self.on_weights.describe(data.design, self.on_weights.part(data))
        lines += describe_smooths(design, self.groups.sds)
        lines += self.groups.describe(data, statistics)
        return [*lines, *describe_noise(self.sigma, data, statistics)]

    @property
    def may_overrule(self) -> bool:
        """Whether the user chose a prior on the weights that could pull against the data."""
        return self.on_weights.may_overrule

    def by_parameter(self, design: Design) -> dict[str, str]:
        """For each, a text that is equal in two models if they give it the same prior."""
        assert self.sigma is not None
        plain, groups = design.unpenalised, self.groups
        priors = dict(zip(plain.names, self.on_weights.by_weight(plain), strict=True))
        for term, sd in groups.sds.items():
            priors[tau_name(term)] = describe_scale("at the means" * (term in groups.at_means), sd)
        priors |= {
            f"length[{name}]": describe_scale("", own) for name, own in groups.lengths.items()
        }
        if any(grouping.correlated_in is not None for grouping in design.groupings):
            priors["corr"] = repr(groups.correlations)
        return priors | {"sigma": describe_scale("sigma", self.sigma)}

    def data_scales(self, design: Design, statistics: Statistics) -> DataScales:
        """Of the columns that the prior on the weights covers."""
        return DataScales(
            design.unpenalised,
            select_columns(statistics.fixed, np.arange(design.unpenalised.width)),
            self.sigma if isinstance(self.sigma, float) else None,
            bool(design.smooths),
        )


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
