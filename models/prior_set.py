"""All the priors of a model, as the user gave them, and the defaults for the rest."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from linbayes.models.blocks import Block, Blocks
from linbayes.models.columns import listing
from linbayes.models.design import Design
from linbayes.models.factor import Factor
from linbayes.models.hyperpriors import Exponential, Flat
from linbayes.models.priors import (
    FixedPart,
    Prior,
    Standardized,
    flat_part,
    response_sd,
    scaled_block,
)
from linbayes.models.rank import require_full_rank
from linbayes.models.scales import Scale, ScaleLike, describe_scale, read_scale


@dataclass(frozen=True)
class PriorSet:
    weights: Prior | Flat
    sigma: Scale | float | None
    group_sd: Mapping[str, Scale | float]
    """By the name of the group term. What is None or absent takes its default."""

    @classmethod
    def read(
        cls, design: Design, prior: Any, sigma: ScaleLike, sigma2: ScaleLike, group_sd: Any
    ) -> "PriorSet":
        """Check the arguments of `Regression`."""
        if prior is None:
            prior = Standardized()
        if not isinstance(prior, Prior | Flat):
            raise TypeError(
                "prior takes lb.Standardized(), lb.Isotropic(alpha), lb.Gaussian(mean, sd), "
                f"lb.Flat(), lb.Conjugate(mean, cov), lb.GPrior(g) or lb.ARD(alpha), not {prior!r}."
            )
        return cls(prior, read_scale("sigma", sigma, sigma2), _read_group_sd(design, group_sd))

    def blocks(self, design: Design, factor: Factor) -> Blocks:
        """The priors as numbers, with the defaults scaled to the data."""
        part = self._part(design, factor)
        groups = [
            scaled_block(factor.group_positions(i), np.ones(size), self._tau(design, factor, i))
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
        sigma = self._sigma(design, factor)
        blocks = Blocks((*lead, *_merge_fixed(others)), location, sigma, design.intercept, centre)
        _require_determined(design, factor, blocks)
        return blocks

    def describe(self, design: Design, factor: Factor) -> list[str]:
        """The priors that the model really uses, in the data's units."""
        if isinstance(self.weights, Flat):
            lines = ["every weight ~ Flat()"]
        else:
            lines = self.weights.describe(design, self._part(design, factor))
        for i, grouping in enumerate(design.groupings):
            tau = f"tau[{grouping.name}]"
            lines.append(
                f"{len(grouping.levels):,} effects of ({grouping.name}) ~ Normal(0, {tau})"
            )
            lines.append(describe_scale(tau, self._tau(design, factor, i)))
        return [*lines, describe_scale("sigma", self._sigma(design, factor))]

    def _part(self, design: Design, factor: Factor) -> FixedPart:
        if isinstance(self.weights, Flat):
            return flat_part(design, factor, np.arange(design.width))
        return self.weights.part(design, factor)

    def _sigma(self, design: Design, factor: Factor) -> Scale | float:
        if self.sigma is not None:
            return self.sigma
        # σ is the noise of a row of weight 1, so it grows with the root of the weights' units.
        mean = response_sd(design, factor) * math.sqrt(factor.total_weight / factor.n)
        return Scale("sigma", Exponential(1 / mean))

    def _tau(self, design: Design, factor: Factor, grouping: int) -> Scale | float:
        name = design.groupings[grouping].name
        if name in self.group_sd:
            return self.group_sd[name]
        mean, squares = factor.slope_moments[grouping]
        spread = math.sqrt(squares / factor.total_weight) or abs(mean)
        if spread == 0:
            raise ValueError(f"The slope's variable in ({name}) is zero throughout. Drop the term.")
        return Scale("tau", Exponential(spread / response_sd(design, factor)), label=name)


def _read_group_sd(design: Design, group_sd: Any) -> dict[str, Scale | float]:
    if group_sd is None:
        return {}
    names = [grouping.name for grouping in design.groupings]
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


def _merge_fixed(blocks: list[Block]) -> list[Block]:
    """Neighbours of independent weights with known sds become one block, which is less work."""

    def plain(block: Block) -> bool:
        diagonal = block.root is not None and block.root.ndim == 1
        return diagonal and not block.scales and not block.times_sigma

    merged: list[Block] = []
    for block in blocks:
        if merged and plain(block) and plain(merged[-1]):
            last = merged.pop()
            roots = [b.root for b in (last, block) if b.root is not None]
            block = Block(np.append(last.index, block.index), np.concatenate(roots))
        merged.append(block)
    return merged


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
