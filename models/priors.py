"""Priors on the fixed weights. Each turns into blocks once the data's moments are known."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from linbayes.models.batch import Array, Indices
from linbayes.models.blocks import Block
from linbayes.models.by_name import as_vector, covariance_root, require_positive, snapshot
from linbayes.models.columns import listing
from linbayes.models.design import Design
from linbayes.models.factor import Factor
from linbayes.models.rank import require_full_rank
from linbayes.models.scales import Scale, ScaleLike, describe_scale, read_scale

#: The default prior's width, in standard deviations of y.
DEFAULT_WIDTH = 2.5

#: A printed model lists this many weights' priors.
LISTED = 12


class FixedPart(NamedTuple):
    """A prior's blocks over the fixed weights."""

    blocks: list[Block]
    location: Array
    centred: bool
    """The intercept is taken at the column means."""


class Prior(ABC):
    """A Gaussian or flat prior on the fixed weights."""

    @abstractmethod
    def part(self, design: Design, factor: Factor) -> FixedPart: ...

    @abstractmethod
    def describe(self, design: Design, part: FixedPart) -> list[str]:
        """The prior in the data's units, a line at a time."""

    def __repr__(self) -> str:
        given = ((f.name, getattr(self, f.name)) for f in fields(self))  # type: ignore[arg-type]
        arguments = ", ".join(f"{name}={value!r}" for name, value in given if value is not None)
        return f"{type(self).__name__}({arguments})"


@dataclass(frozen=True, repr=False)
class _WithAlpha(Prior):
    alpha: ScaleLike = None
    alpha2: ScaleLike = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        scale = read_scale("alpha", self.alpha, self.alpha2)
        if scale is None:
            raise TypeError(
                f"{type(self).__name__} needs alpha= (a standard deviation) or alpha2= (a "
                "variance): a number, or a hyperprior such as lb.HalfNormal(1)."
            )
        object.__setattr__(self, "_scale", scale)

    @property
    def scale(self) -> Scale | float:
        return self.__dict__["_scale"]  # type: ignore[no-any-return]


@dataclass(frozen=True, repr=False)
class Standardized(_WithAlpha):
    """The default: w_j · sd(x_j) / sd(y) ~ N(0, α²), so α is free of units, and 2.5 if not given.

    The intercept, taken at the column means, is N(ȳ, (2.5 · sd(y))²) whatever α is. With no
    intercept, root mean squares replace the standard deviations.
    """

    def __post_init__(self) -> None:
        if self.alpha is None and self.alpha2 is None:
            object.__setattr__(self, "alpha", DEFAULT_WIDTH)
        super().__post_init__()

    def part(self, design: Design, factor: Factor) -> FixedPart:
        slopes, location = _slopes(design), np.zeros(design.width)
        if design.intercept is None:
            spread = np.hypot(factor.sd, factor.mean)
            y_spread = float(spread[-1]) or response_sd(design, factor)
        else:
            spread, y_spread = factor.sd, response_sd(design, factor)
        x_spread = spread[slopes]
        constant = x_spread == 0 if design.intercept is None else ~factor.varies[slopes]
        if constant.any():
            x_spread[constant] = _stand_in_spreads(design, factor, slopes[constant])
        blocks = [scaled_block(slopes, y_spread / x_spread, self.scale)]
        if design.intercept is not None:
            location[design.intercept] = factor.mean[-1]
            blocks.append(Block(np.array([design.intercept]), np.array([DEFAULT_WIDTH * y_spread])))
        return FixedPart(blocks, location, design.intercept is not None)

    def describe(self, design: Design, part: FixedPart) -> list[str]:
        lines = [line for block in part.blocks[::-1] for line in _normals(design, part, block)]
        return lines + _hyperprior_lines(part)


@dataclass(frozen=True, repr=False)
class Isotropic(_WithAlpha):
    """N(0, α²I) on every weight, the intercept included, in the data's own units."""

    def part(self, design: Design, factor: Factor) -> FixedPart:
        block = scaled_block(np.arange(design.width), np.ones(design.width), self.scale)
        return FixedPart([block], np.zeros(design.width), False)

    def describe(self, design: Design, part: FixedPart) -> list[str]:
        sd = "alpha" if isinstance(self.scale, Scale) else f"{self.scale:.6g}"
        return [f"every weight ~ Normal(0, {sd})", *_hyperprior_lines(part)]


@dataclass(frozen=True, repr=False)
class ARD(_WithAlpha):
    """w_j ~ N(0, α_j²) for every weight, in the data's own units, each α_j under one hyperprior."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.scale, Scale):
            raise TypeError(
                "ARD needs a hyperprior, such as alpha=lb.HalfCauchy(1). For known scales, use "
                "lb.Gaussian(0, sd=...)."
            )

    def part(self, design: Design, factor: Factor) -> FixedPart:
        assert isinstance(self.scale, Scale)
        scales = tuple(replace(self.scale, label=name) for name in design.names)
        block = Block(np.arange(design.width), np.ones(design.width), scales)
        return FixedPart([block], np.zeros(design.width), False)

    def describe(self, design: Design, part: FixedPart) -> list[str]:
        return ["every weight ~ Normal(0, its own alpha)", describe_scale("each alpha", self.scale)]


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

    def mean_and_root(self, names: Sequence[str]) -> tuple[Array, Array]:
        """The mean, and the sds or the covariance's Cholesky factor, in the order of `names`."""
        if self.sd is None:
            root = covariance_root(self.cov, names, "Gaussian's cov")
        else:
            root = require_positive(as_vector(self.sd, names, "Gaussian's sd"), "Gaussian's sd")
        return as_vector(self.mean, names, "Gaussian's mean", default=0.0), root

    def part(self, design: Design, factor: Factor) -> FixedPart:
        mean, root = self.mean_and_root(design.names)
        return FixedPart([Block(np.arange(design.width), root)], mean, False)

    def describe(self, design: Design, part: FixedPart) -> list[str]:
        return _normals(design, part, part.blocks[0])


@dataclass(frozen=True, repr=False, eq=False)
class Conjugate(Prior):
    """N(mean, σ² · cov). With ``sigma2=InverseGamma(a, b)`` this is Normal-Inverse-Gamma."""

    mean: Any
    cov: Any

    def __post_init__(self) -> None:
        _snapshot_fields(self)

    def part(self, design: Design, factor: Factor) -> FixedPart:
        root = covariance_root(self.cov, design.names, "Conjugate's cov")
        mean = as_vector(self.mean, design.names, "Conjugate's mean", default=0.0)
        return FixedPart([Block(np.arange(design.width), root, times_sigma=True)], mean, False)

    def describe(self, design: Design, part: FixedPart) -> list[str]:
        return _normals(design, part, part.blocks[0])


@dataclass(frozen=True, repr=False)
class GPrior(Prior):
    """Zellner's prior: slopes ~ N(0, g σ² (XᵀX)⁻¹) on centred X, and a flat intercept.

    `g` is a number or a hyperprior. Zellner and Siow's is ``InverseGamma(1 / 2, N / 2)``.
    """

    g: ScaleLike

    def __post_init__(self) -> None:
        if read_scale("g", self.g) is None:
            raise TypeError("GPrior needs g: a number, often the number of rows, or a hyperprior.")

    def part(self, design: Design, factor: Factor) -> FixedPart:
        slopes, centred = _slopes(design), design.intercept is not None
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
        block = replace(scaled_block(slopes, root, g, exponent=0.5), times_sigma=True)
        flat = flat_part(design, factor, np.setdiff1d(np.arange(design.width), slopes))
        return flat._replace(blocks=[block, *flat.blocks])

    def describe(self, design: Design, part: FixedPart) -> list[str]:
        g = _hyperprior_lines(part) or [describe_scale("g", read_scale("g", self.g) or 0.0)]
        if design.intercept is None:
            return ["weights ~ Normal(0, covariance g sigma² (XᵀX)⁻¹)", *g]
        slopes = "slopes ~ Normal(0, covariance g sigma² (XᵀX)⁻¹), X centred"
        return [f"{design.names[design.intercept]} ~ Flat()", slopes, *g]


def flat_part(design: Design, factor: Factor, index: Indices) -> FixedPart:
    """A flat prior on the weights at `index`. Its location and centring only aid the numerics."""
    location = np.zeros(design.width)
    if design.intercept is not None:
        location[design.intercept] = factor.mean[-1]
    return FixedPart([Block(index, None)], location, design.intercept is not None)


def scaled_block(index: Indices, root: Array, scale: Scale | float, exponent: float = 1.0) -> Block:
    if isinstance(scale, Scale):
        return Block(index, root, (scale,), exponent=exponent)
    return Block(index, root * scale**exponent)


def response_sd(design: Design, factor: Factor) -> float:
    """sd(y), which sets the size of every default prior."""
    if not factor.varies[-1]:
        raise ValueError(
            f"The response {design.response} has no spread to scale the default priors by. Give "
            "priors in its units, such as prior=lb.Isotropic(alpha=1) with sigma=lb.HalfNormal(1)."
        )
    return float(factor.sd[-1])


def _stand_in_spreads(design: Design, factor: Factor, constant: Indices) -> Array:
    """A level with no rows yet is scaled like one with half of them; other constants are errors."""
    sizes = {"": 1.0} | dict(zip(design.names, np.hypot(factor.mean, factor.sd), strict=False))
    parts = design.numeric_parts
    spreads = np.array([sizes.get(parts[j], 0.0) / 2 * (factor.mean[j] == 0) for j in constant])
    if not spreads.all():
        raise ValueError(
            f"Column {listing([design.names[j] for j in constant[spreads == 0]])} is constant, "
            "so the default prior has no spread to scale its weight by. Drop it, or give a prior "
            "in raw units, such as prior=lb.Isotropic(alpha=1)."
        )
    return spreads


def _slopes(design: Design) -> Indices:
    every = np.arange(design.width)
    return every if design.intercept is None else every[every != design.intercept]


def _snapshot_fields(prior: Any) -> None:
    for name in (f.name for f in fields(prior)):
        if (value := getattr(prior, name)) is not None:
            object.__setattr__(prior, name, snapshot(value, f"{type(prior).__name__}'s {name}"))


def _hyperprior_lines(part: FixedPart) -> list[str]:
    blocks = (block for block in part.blocks if len(block.index))
    return [describe_scale(scale.name, scale) for block in blocks for scale in block.scales]


def _normals(design: Design, part: FixedPart, block: Block) -> list[str]:
    assert block.root is not None
    correlated = block.root.ndim == 2
    sds: Iterable[float] = np.linalg.norm(block.root, axis=1) if correlated else block.root
    factors = "".join(f" × {scale.name}" for scale in block.scales) + " × sigma" * block.times_sigma
    lines = []
    for j, sd in islice(zip(block.index, sds, strict=True), LISTED):
        centred = part.centred and j == design.intercept and design.width > 1
        name = design.names[j] + (" (at the column means)" if centred else "")
        lines.append(f"{name} ~ Normal({part.location[j]:.6g}, {sd:.6g}{factors})")
    if len(block.index) > LISTED:
        lines.append(f"and {len(block.index) - LISTED:,} more weights")
    return lines + ["with the correlations of cov"] * correlated
