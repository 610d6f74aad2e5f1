"""All the priors of a model, as the user gave them, and the defaults for the rest."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from linbayes.models.data.batch import Array
from linbayes.models.data.columns import listing
from linbayes.models.design.base import Design
from linbayes.models.priors.data_scales import DataScales
from linbayes.models.priors.hyperparameters import Scale, ScaleLike, describe_scale, read_scale
from linbayes.models.priors.hyperpriors import Exponential, Flat
from linbayes.models.priors.scaled import DefaultPrior, is_crowded
from linbayes.models.priors.terms import Block, Blocks
from linbayes.models.priors.weights import FixedPart, Prior, flat_part, scaled_block
from linbayes.models.statistics.factor import Factor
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

    def blocks(self, design: Design, factor: Factor) -> Blocks:
        """The priors as numbers, with the defaults scaled to the data."""
        data = self.data_scales(design, factor)
        part = self._part(data)
        groups = [
            scaled_block(factor.group_positions(i), np.ones(size), self._tau(data, i))
            for i, size in enumerate(factor.group_sizes)
        ]
        lead = [] if factor.lead is None else [groups.pop(factor.lead)]
        others = [block for block in (*groups, *part.blocks) if len(block.index)]
        others.sort(key=lambda block: (not block.scales, block.root is None, not block.times_sigma))
        location, centre = np.zeros(factor.n_coef), None
        location[: design.width] = part.location
        if part.centred:
            centre = np.zeros(factor.n_coef)
            centre[: design.width] = factor.mean[: design.width]
            centre[design.intercept] = 0.0
        sigma = self._sigma(data)
        blocks = Blocks(
            (*lead, *_merge_fixed(others, design.width)), location, sigma, design.intercept, centre
        )
        _require_determined(design, factor, blocks)
        return blocks

    def describe(self, design: Design, factor: Factor) -> list[str]:
        """The priors that the model really uses, in the data's units."""
        data = self.data_scales(design, factor)
        if isinstance(self.weights, Flat):
            lines = ["every weight ~ Flat()"]
        else:
            lines = self.weights.describe(design, self._part(data))
        for i, grouping in enumerate(design.groupings):
            tau = f"tau[{grouping.name}]"
            lines.append(
                f"{len(grouping.levels):,} effects of ({grouping.name}) ~ Normal(0, {tau})"
            )
            lines.append(describe_scale(tau, self._tau(data, i)))
        return [*lines, describe_scale("sigma", self._sigma(data))]

    @property
    def may_overrule(self) -> bool:
        """Whether the user chose a prior on the weights that could pull against the data."""
        prior = self.weights
        return bool(prior.overrides) if isinstance(prior, DefaultPrior) else prior != Flat()

    def notes(self, design: Design, factor: Factor) -> list[str]:
        """What a user would not expect of the defaults."""
        data = self.data_scales(design, factor)
        if not (isinstance(self.weights, DefaultPrior) and is_crowded(data)):
            return []
        return [
            f"With {len(data.slopes):,} slopes for {factor.n:,.0f} observations, the default prior "
            "is Standardized(alpha=HalfCauchy(1)), which learns how much to shrink."
        ]

    def data_scales(self, design: Design, factor: Factor) -> DataScales:
        return DataScales(design, factor, self.sigma if isinstance(self.sigma, float) else None)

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

    def _tau(self, data: DataScales, grouping: int) -> Scale | float:
        name = data.design.groupings[grouping].name
        if name in self.group_sd:
            return self.group_sd[name]
        mean, squares = data.factor.slope_moments[grouping]
        spread = math.sqrt(squares / data.factor.total_weight) or abs(mean)
        if spread == 0:
            raise ValueError(f"The slope's variable in ({name}) is zero throughout. Drop the term.")
        return Scale("tau", Exponential(spread / data.unexplained_spread), label=name)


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
                replace(scale, name="tau", label=name) if isinstance(scale, Scale) else scale
            )
    return scales


def _merge_fixed(blocks: list[Block], n_fixed: int) -> list[Block]:
    """Neighbours with known covariances become one block, which is less work."""

    def known(block: Block) -> bool:
        return block.root is not None and not block.scales and not block.times_sigma

    merged: list[Block] = []
    for block in blocks:
        if merged and known(block) and known(merged[-1]):
            index = np.concatenate([merged[-1].index, block.index])
            roots = [b.root for b in (merged[-1], block) if b.root is not None]
            if all(root.ndim == 1 for root in roots):
                block = Block(index, np.concatenate(roots))
                merged.pop()
            elif index.max() < n_fixed:  # a grouping's many levels stay out of a matrix
                block = Block(index, _block_diagonal(*roots))
                merged.pop()
        merged.append(block)
    return merged


def _block_diagonal(first: Array, second: Array) -> Array:
    root = np.zeros((len(first) + len(second),) * 2)
    for part, at in ((first, slice(len(first))), (second, slice(len(first), None))):
        root[at, at] = np.diag(part) if part.ndim == 1 else part
    return root


def _require_determined(design: Design, factor: Factor, blocks: Blocks) -> None:
    index = blocks.flat_index
    if len(index):
        require_full_rank(
            factor.rows_about(blocks.origin(factor))[:, index],
            factor.rounding[index],
            factor.n_rows,
            lambda: [design.names[j] for j in index],
            "so under a flat prior the posterior is improper. Drop a column, or give a proper "
            "prior such as prior=lb.Isotropic(alpha=1).",
        )
