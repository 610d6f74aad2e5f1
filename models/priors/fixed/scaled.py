"""Priors that are scaled to the data, so that α is free of units. One of them is the default."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from linbayes.models.data.batch import MAX_DENSE_ENTRIES
from linbayes.models.design.base import Design
from linbayes.models.priors.fixed.data_scales import DataScales
from linbayes.models.priors.fixed.overrides import Normal, by_position, read_overrides
from linbayes.models.priors.fixed.weights import (
    FixedPart,
    Prior,
    WithAlpha,
    hyperprior_lines,
    normal_lines,
    rounded,
)
from linbayes.models.priors.hyperpriors import HalfCauchy
from linbayes.models.priors.terms import ScaledTerm
from linbayes.models.statistics.collinearity import decorrelate
from linbayes.models.types import Array

#: The default prior's width, in spreads of y.
DEFAULT_WIDTH = 2.5

#: A design is crowded if its slopes exceed both this number and this share of the observations.
#: Whitening then barely shrinks the directions that the rows hardly touch, and predictions suffer.
CROWDED_SLOPES, CROWDED_SHARE = 10, 0.75


@dataclass(frozen=True, repr=False)
class ScaledPrior(WithAlpha):
    """Slopes ~ α · root · N(0, I), and an intercept that is taken at the column means."""

    intercept: Normal | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.alpha is None and self.alpha2 is None:
            object.__setattr__(self, "alpha", DEFAULT_WIDTH)
        if not isinstance(self.intercept, Normal | None):
            raise TypeError(f"intercept takes lb.Normal(mu, sigma), not {self.intercept!r}.")
        super().__post_init__()

    @abstractmethod
    def slope_root(self, data: DataScales) -> Array: ...

    def check(self, design: Design) -> None:
        super().check(design)
        if self.intercept is not None and design.intercept is None:
            raise ValueError("The prior has intercept=, but the model has no intercept.")

    def with_defaults(self, data: DataScales, widening: Mapping[str, float]) -> Prior:
        if self.intercept is not None:
            return self
        return replace(self, intercept=_default_intercept(data, widening))

    def defaults(self, design: Design) -> list[str]:
        return _intercept_unless_given(design, self.overrides) if self.intercept is None else []

    def by_weight(self, design: Design) -> list[str]:
        priors, at = super().by_weight(design), design.intercept
        if at is not None and self.intercept and _intercept_unless_given(design, self.overrides):
            priors[at] = f"{rounded(self.intercept)} at the column means"
        return priors

    def common_part(self, data: DataScales) -> FixedPart:
        at, location = data.design.intercept, np.zeros(data.design.width)
        root = self.slope_root(data) if len(data.slopes) else np.empty(0)
        terms = [ScaledTerm.of(data.slopes, root, self.scale)]
        if at is not None:
            own = self.intercept or _default_intercept(data, {})
            assert own is not None
            location[at] = own.mu
            terms.append(ScaledTerm.of(np.array([at]), np.array([own.sigma])))
        return FixedPart(terms, location, at is not None)

    def describe(self, design: Design, part: FixedPart) -> list[str]:
        slopes, *others = part.terms
        lines = [line for term in (*others, slopes) for line in normal_lines(design, part, term)]
        if slopes.correlated and len(slopes.index) > 1:
            lines.append("with the slopes correlated as their least-squares estimates are")
        return lines + hyperprior_lines(part)


@dataclass(frozen=True, repr=False)
class Whitened(ScaledPrior):
    """The default: slopes ~ N(0, α² s² C⁻¹), with C the columns' covariance and s the spread of y.

    α is 2.5 if not given. No recoding of the slopes changes the fit. The intercept, taken at the
    column means, is `intercept`, or else N(ȳ, (2.5 · s)²). With no intercept, C and s are moments
    about zero. `overrides` gives some weights a `Normal` of their own, by coefficient or by term.
    """

    def slope_root(self, data: DataScales) -> Array:
        if len(data.slopes) ** 2 > MAX_DENSE_ENTRIES:
            raise ValueError(
                f"Whitened would need the covariance of {len(data.slopes):,} columns, past the "
                f"limit of {MAX_DENSE_ENTRIES:,} entries. Use "
                "prior=lb.Standardized(alpha=lb.HalfCauchy(1))."
            )
        spreads, centred = data.slope_spreads, data.design.intercept is not None
        root = decorrelate(data.factor, data.slopes, spreads, centred).root
        return root * (data.response_spread / spreads)[:, None]


@dataclass(frozen=True, repr=False)
class Standardized(ScaledPrior):
    """Independent slopes, w_j · sd(x_j) / sd(y) ~ N(0, α²), with α = 2.5 if not given.

    It shrinks nearly collinear columns hard, which suits many columns under a hyperprior on α. With
    no intercept, root mean squares replace the sds. The other arguments are as for `Whitened`.
    """

    def slope_root(self, data: DataScales) -> Array:
        return data.weighted_response_spread / data.slope_spreads


@dataclass(frozen=True, repr=False)
class DefaultPrior(Prior):
    """`Whitened`; or, for a crowded design, `Standardized` with α learned."""

    overrides: Mapping[str, Normal] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "overrides", read_overrides(self.overrides))

    def check(self, design: Design) -> None:
        if self.overrides:
            by_position(self.overrides, design.names)

    def with_defaults(self, data: DataScales, widening: Mapping[str, float]) -> Prior:
        intercept = _default_intercept(data, widening)
        if is_crowded(data):
            return Standardized(HalfCauchy(1), overrides=self.overrides, intercept=intercept)
        alpha = DEFAULT_WIDTH * widening.get("slopes", 1.0)
        return Whitened(alpha, overrides=self.overrides, intercept=intercept)

    def defaults(self, design: Design) -> list[str]:
        slopes = design.width - (design.intercept is not None)
        return ["slopes"] * (slopes > 0) + _intercept_unless_given(design, self.overrides)

    def part(self, data: DataScales) -> FixedPart:
        return self.with_defaults(data, {}).part(data)

    def describe(self, design: Design, part: FixedPart) -> list[str]:
        return Whitened().describe(design, part)

    @property
    def may_overrule(self) -> bool:
        return bool(self.overrides)


def _default_intercept(data: DataScales, widening: Mapping[str, float]) -> Normal | None:
    if data.design.intercept is None:
        return None
    sd = DEFAULT_WIDTH * data.response_spread * widening.get("intercept", 1.0)
    return Normal(float(data.factor.mean[-1]), sd)


def _intercept_unless_given(design: Design, overrides: Mapping[str, Normal] | None) -> list[str]:
    given = by_position(overrides, design.names) if overrides else ()
    return [] if design.intercept is None or design.intercept in given else ["intercept"]


def is_crowded(data: DataScales) -> bool:
    return len(data.slopes) > max(CROWDED_SLOPES, CROWDED_SHARE * data.factor.n)
