"""Priors on the fixed weights. Each turns into terms once the data's moments are known."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from linbayes.models.design.base import Design
from linbayes.models.priors.fixed.by_name import (
    as_vector,
    covariance_root,
    require_positive,
    snapshot,
)
from linbayes.models.priors.fixed.data_scales import DataScales
from linbayes.models.priors.fixed.overrides import Normal, by_position, read_overrides
from linbayes.models.priors.hyperparameters import Scale, ScaleLike, describe_scale, read_scale
from linbayes.models.priors.terms import FlatTerm, Root, ScaledTerm
from linbayes.models.statistics.rank import require_full_rank
from linbayes.models.types import Array, Indices

#: A printed model lists this many weights' priors.
LISTED = 12


class FixedPart(NamedTuple):
    """A prior's terms over the fixed weights."""

    terms: list[ScaledTerm]
    location: Array
    centred: bool
    """The intercept is taken at the column means."""


class Prior(ABC):
    """A Gaussian or flat prior on the fixed weights."""

    @abstractmethod
    def part(self, data: DataScales) -> FixedPart: ...

    @abstractmethod
    def describe(self, design: Design, part: FixedPart) -> list[str]:
        """The prior in the data's units, a line at a time."""

    def check(self, design: Design) -> None:  # noqa: B027 - most priors suit any design
        """Raise if the prior does not fit the design's coefficients."""

    def with_defaults(self, data: DataScales, widening: Mapping[str, float]) -> "Prior":
        """The prior that this one stands for on some data; see `PriorSet.with_defaults`."""
        return self

    def defaults(self, design: Design) -> list[str]:
        """Which of "slopes" and "intercept" it leaves to a default."""
        return []

    def by_weight(self, design: Design) -> list[str]:
        """For each weight, a text that is equal in two models if they give it the same prior."""
        return [repr(self)] * design.width

    @property
    def may_overrule(self) -> bool:
        """Whether it is the user's own choice, and could pull against the data."""
        return True

    def __repr__(self) -> str:
        given = ((f.name, getattr(self, f.name)) for f in fields(self))  # type: ignore[arg-type]
        arguments = ", ".join(f"{name}={value!r}" for name, value in given if value is not None)
        return f"{type(self).__name__}({arguments})"


@dataclass(frozen=True, repr=False)
class FlatWeights(Prior):
    """What ``prior=Flat()`` stands for."""

    def part(self, data: DataScales) -> FixedPart:
        return _flat_part(data, np.arange(data.design.width))

    def describe(self, design: Design, part: FixedPart) -> list[str]:
        return ["every weight ~ Flat()"]

    @property
    def may_overrule(self) -> bool:
        return False


@dataclass(frozen=True, repr=False)
class WithAlpha(Prior):
    """`overrides` gives some weights a `Normal` of their own, by coefficient or by term."""

    alpha: ScaleLike = None
    alpha2: ScaleLike = field(default=None, kw_only=True)
    overrides: Mapping[str, Normal] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        _ = self.scale  # a wrong one is an error now
        object.__setattr__(self, "overrides", read_overrides(self.overrides))

    @cached_property
    def scale(self) -> Scale | float:
        if (scale := read_scale("alpha", self.alpha, self.alpha2)) is None:
            raise TypeError(
                f"{type(self).__name__} needs alpha= (a standard deviation) or alpha2= (a "
                "variance): a number, or a hyperprior such as lb.HalfNormal(1)."
            )
        return scale

    def check(self, design: Design) -> None:
        if self.overrides:
            by_position(self.overrides, design.names)

    def by_weight(self, design: Design) -> list[str]:
        own = by_position(self.overrides or {}, design.names)
        common = describe_scale(type(self).__name__, self.scale)
        return [rounded(own[j]) if j in own else common for j in range(design.width)]

    @abstractmethod
    def common_part(self, data: DataScales) -> FixedPart:
        """The prior as it would be with no overrides."""

    def part(self, data: DataScales) -> FixedPart:
        part = self.common_part(data)
        if not self.overrides:
            return part
        own = by_position(self.overrides, data.design.names)
        index, location = np.array(list(own), dtype=np.intp), part.location.copy()
        location[index] = [normal.mu for normal in own.values()]
        terms = [term.without(index) for term in part.terms]
        terms.append(ScaledTerm.of(index, np.array([normal.sigma for normal in own.values()])))
        return FixedPart(terms, location, part.centred and data.design.intercept not in own)


@dataclass(frozen=True, repr=False)
class Isotropic(WithAlpha):
    """N(0, α²I) on every weight, the intercept included, in the data's own units."""

    def common_part(self, data: DataScales) -> FixedPart:
        width = data.design.width
        term = ScaledTerm.of(np.arange(width), np.ones(width), self.scale)
        return FixedPart([term], np.zeros(width), False)

    def describe(self, design: Design, part: FixedPart) -> list[str]:
        sd = "alpha" if isinstance(self.scale, Scale) else f"{self.scale:.6g}"
        return [*_every_weight(design, part, sd), *hyperprior_lines(part)]


@dataclass(frozen=True, repr=False)
class ARD(WithAlpha):
    """w_j ~ N(0, α_j²) for every weight, in the data's own units, each α_j under one hyperprior."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.scale, Scale):
            raise TypeError(
                "ARD needs a hyperprior, such as alpha=lb.HalfCauchy(1). For known scales, use "
                "lb.Gaussian(0, sd=...)."
            )

    def common_part(self, data: DataScales) -> FixedPart:
        design = data.design
        assert isinstance(self.scale, Scale)
        dim = "fixed_coef" if design.groupings else "coef"
        if self.overrides or data.beside_smooths:  # some fixed weights have no α
            dim = "shrunk_coef"
        scales = tuple(replace(self.scale, dim=dim, label=name) for name in design.names)
        term = ScaledTerm(np.arange(design.width), Root(np.ones(design.width)), scales)
        return FixedPart([term], np.zeros(design.width), False)

    def describe(self, design: Design, part: FixedPart) -> list[str]:
        lines = _every_weight(design, part, "its own alpha")
        return [*lines, describe_scale("each alpha", self.scale)]


@dataclass(frozen=True, repr=False, eq=False)
class Gaussian(Prior):
    """A fixed Gaussian with `sd` or `cov`. Values go by position or by coefficient name."""

    mean: Any = 0.0
    sd: Any = None
    cov: Any = None

    def __post_init__(self) -> None:
        if (self.sd is None) == (self.cov is None):
            raise ValueError("Gaussian needs either sd= or cov=, and not both.")
        _snapshot_fields(self)
        if not isinstance(self.sd, dict | None):
            require_positive(np.asarray(self.sd), "Gaussian's sd")

    def check(self, design: Design) -> None:
        self.mean_and_root(design.names)

    def mean_and_root(self, names: Sequence[str]) -> tuple[Array, Array]:
        """The mean, and the sds or the covariance's Cholesky factor, in the order of `names`."""
        if self.sd is None:
            root = covariance_root(self.cov, names, "Gaussian's cov")
        else:
            root = require_positive(as_vector(self.sd, names, "Gaussian's sd"), "Gaussian's sd")
        return as_vector(self.mean, names, "Gaussian's mean", default=0.0), root

    def by_weight(self, design: Design) -> list[str]:
        return _marginals(*self.mean_and_root(design.names))

    def part(self, data: DataScales) -> FixedPart:
        design = data.design
        mean, root = self.mean_and_root(design.names)
        return FixedPart([ScaledTerm.of(np.arange(design.width), root)], mean, False)

    def describe(self, design: Design, part: FixedPart) -> list[str]:
        return _with_cov(design, part)


@dataclass(frozen=True, repr=False, eq=False)
class Conjugate(Prior):
    """N(mean, σ² · cov). With ``sigma2=InverseGamma(a, b)`` this is Normal-Inverse-Gamma."""

    mean: Any
    cov: Any

    def __post_init__(self) -> None:
        _snapshot_fields(self)

    def check(self, design: Design) -> None:
        self._mean_and_root(design.names)

    def _mean_and_root(self, names: Sequence[str]) -> tuple[Array, Array]:
        root = covariance_root(self.cov, names, "Conjugate's cov")
        return as_vector(self.mean, names, "Conjugate's mean", default=0.0), root

    def by_weight(self, design: Design) -> list[str]:
        return [f"{each} × sigma" for each in _marginals(*self._mean_and_root(design.names))]

    def part(self, data: DataScales) -> FixedPart:
        design = data.design
        mean, root = self._mean_and_root(design.names)
        return FixedPart(
            [ScaledTerm(np.arange(design.width), Root.of(root), times_sigma=True)], mean, False
        )

    def describe(self, design: Design, part: FixedPart) -> list[str]:
        return _with_cov(design, part)


@dataclass(frozen=True, repr=False)
class GPrior(Prior):
    """Zellner's prior: slopes ~ N(0, g σ² (XᵀX)⁻¹) on centred X, and a flat intercept.

    `g` is a number or a hyperprior. Zellner and Siow's is ``InverseGamma(1 / 2, N / 2)``.
    """

    g: ScaleLike

    def __post_init__(self) -> None:
        if read_scale("g", self.g) is None:
            raise TypeError("GPrior needs g: a number, often the number of rows, or a hyperprior.")

    def part(self, data: DataScales) -> FixedPart:
        design, factor, slopes = data.design, data.factor, data.slopes
        centred = design.intercept is not None
        rows = factor.rows_about(factor.mean * centred)[:, slopes]
        require_full_rank(
            rows,
            factor.rounding[slopes],
            factor.n_rows - centred,
            lambda: [design.names[j] for j in slopes],
            "so GPrior's (XᵀX)⁻¹ does not exist. Drop a column, or use the default prior.",
        )
        root = solve_triangular(np.linalg.qr(rows, mode="r"), np.eye(len(slopes)))
        g = read_scale("g", self.g)
        assert g is not None
        term = replace(ScaledTerm.of(slopes, root, g, exponent=0.5), times_sigma=True)
        flat = _flat_part(data, np.setdiff1d(np.arange(design.width), slopes))
        return flat._replace(terms=[term, *flat.terms])

    def describe(self, design: Design, part: FixedPart) -> list[str]:
        g = hyperprior_lines(part) or [describe_scale("g", read_scale("g", self.g) or 0.0)]
        if design.intercept is None:
            return ["weights ~ Normal(0, covariance g sigma² (XᵀX)⁻¹)", *g]
        slopes = "slopes ~ Normal(0, covariance g sigma² (XᵀX)⁻¹), X centred"
        return [f"{design.names[design.intercept]} ~ Flat()", slopes, *g]


def _flat_part(data: DataScales, index: Indices) -> FixedPart:
    """A flat prior on the weights at `index`. Its location and centring only aid the numerics."""
    at, location = data.design.intercept, np.zeros(data.design.width)
    if at is not None:
        location[at] = data.factor.mean[-1]
    return FixedPart([FlatTerm.at(index)], location, at is not None)


def rounded(prior: Normal) -> str:
    """As text in which rounding errors do not show, even about a mean of zero."""
    return f"Normal({prior.mu / prior.sigma:z.6f} sds, {prior.sigma:.6g})"


def _marginals(mean: Array, root: Array) -> list[str]:
    sds = np.sqrt(Root.of(root).variances)
    return [rounded(Normal(mu, sd)) for mu, sd in zip(mean, sds, strict=True)]


def _snapshot_fields(prior: Gaussian | Conjugate) -> None:
    for name in (f.name for f in fields(prior)):
        if (value := getattr(prior, name)) is not None:
            object.__setattr__(prior, name, snapshot(value, f"{type(prior).__name__}'s {name}"))


def hyperprior_lines(part: FixedPart) -> list[str]:
    terms = (term for term in part.terms if len(term.index))
    return [describe_scale(scale.name, scale) for term in terms for scale in term.scales]


def normal_lines(design: Design, part: FixedPart, term: ScaledTerm) -> list[str]:
    sds = np.sqrt(term.root.variances)
    factors = "".join(f" × {scale.name}" for scale in term.scales) + " × sigma" * term.times_sigma
    lines = []
    for j, sd in islice(zip(term.index, sds, strict=True), LISTED):
        centred = part.centred and j == design.intercept and design.width > 1
        name = design.names[j] + (" (at the column means)" if centred else "")
        lines.append(f"{name} ~ Normal({part.location[j]:.6g}, {sd:.6g}{factors})")
    if len(term.index) > LISTED:
        lines.append(f"and {len(term.index) - LISTED:,} more weights")
    return lines


def _every_weight(design: Design, part: FixedPart, sd: str) -> list[str]:
    """Any overrides, and then the one prior of the rest."""
    own = [line for term in part.terms[1:] for line in normal_lines(design, part, term)]
    return [*own, f"every {'other ' * bool(own)}weight ~ Normal(0, {sd})"]


def _with_cov(design: Design, part: FixedPart) -> list[str]:
    (term,) = part.terms
    return normal_lines(design, part, term) + ["with the correlations of cov"] * term.correlated
