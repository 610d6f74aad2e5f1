"""The seam: the weights' Gaussian and the evidence, given the scales.

The blocks of the prior are integrated out one after another. A stage whitens its block, so that
its weights ξ are N(0, s²I), and decomposes their columns as U·diag(d)·Vᵀ. With ρ = log(s/σ) and
k = 1 + d²·e^{2ρ}, the rotated weights η = Vᵀξ are independent given the later weights β:

    η ~ N(d·v·(c − Cβ), σ²·v),    v = e^{2ρ}/k,    [C c] = Uᵀ[later columns, y],

and they leave the rows [C c]/√k to the next stage, and −½·Σ log k to the log evidence. A flat
block is the limit ρ → ∞.

A stage depends on the scales only through ρ, so nodes are given in sheared coordinates x: log(s/σ)
for each scale that is not relative to σ already, and log σ last. Consecutive nodes that agree in
their first coordinates share the work of the first stages.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from linbayes.analytic.gaussian.decompose import Decomposition, decompose, without_rounding
from linbayes.models.data.batch import Array, Indices
from linbayes.models.priors.hyperparameters import Scale
from linbayes.models.priors.terms import Block, Blocks
from linbayes.models.statistics.factor import Factor

LOG_2PI = math.log(2 * math.pi)

#: |ρ| is held to this, where a block has long been either absent or flat.
MAX_LOG_RATIO = 200.0

#: With σ this many nats below every other spread, the evidence is within e^−28 of its limit.
PLATEAU_DEPTH = 14.0

#: About how many numbers are held at once while many nodes are worked through.
CHUNK_ENTRIES = 2**21


@dataclass(frozen=True)
class Stage:
    """A block in the chain: u[index] = location[index] + root · ξ."""

    block: Block
    root: Array
    first_scale: int
    """Where the block's scales start among the coordinates."""

    @property
    def width(self) -> int:
        return len(self.block.index)

    @property
    def flat(self) -> bool:
        return self.block.root is None

    @property
    def per_weight(self) -> bool:
        return len(self.block.scales) > 1

    def whiten_columns(self, columns: Array) -> Array:
        """Columns for u[index] as columns for ξ."""
        return columns * self.root if self.root.ndim == 1 else columns @ self.root

    def log_ratio(self, x: Array, log_sigma: Array, sheared: bool) -> Array:
        """ρ at each node: a vector, or a row for each node if every weight has its own scale."""
        block, at = self.block, self.first_scale
        if self.per_weight:
            return x[:, at : at + self.width] - (0.0 if sheared else log_sigma[:, None])
        if block.scales and (sheared or block.times_sigma):
            return block.exponent * x[:, at]
        if block.times_sigma or self.flat:
            return np.zeros(len(x))
        return x[:, at] - log_sigma if block.scales else -log_sigma


@dataclass(frozen=True)
class Step:
    """A stage at each distinct value (key) of its own and the earlier ratios."""

    stage: Stage
    parts: Decomposition
    """One for each key of the stage before."""
    parent: Indices
    """For each key, its entry in `parts`."""
    key: Indices
    """For each node, its key."""
    variance: Array
    """v, shaped (key, direction)."""
    prior_variance: Array
    """e^{2ρ} for each key: the variance, in units of σ², of the directions that V lacks."""
    gain: Array | None
    """With a scale for each weight, ξ = gain · Vη for each key, and ρ counts as 0."""

    @property
    def thin(self) -> bool:
        return bool(self.variance.shape[1] < self.stage.width)

    def of_keys(self, values: Array) -> Array:
        """An array over `parts` as one that broadcasts over keys."""
        return values if len(values) == 1 else values[self.parent]

    @cached_property
    def slope(self) -> Array:
        """d·v, shaped (key, direction)."""
        return self.of_keys(self.parts.d) * self.variance

    @cached_property
    def _slot(self) -> Indices:
        return np.arange(len(self.parent)) - self.parent.searchsorted(self.parent)

    @cached_property
    def _most_children(self) -> int:
        return len(self.parent) if len(self.parts.d) == 1 else int(self._slot.max()) + 1

    def by_parent(self, values: Array) -> Array:
        """An array over keys as (parent, child, ...), padded with zeros."""
        parents, children = len(self.parts.d), self._most_children
        if parents * children == len(values):
            return values.reshape(parents, children, *values.shape[1:])
        padded = np.zeros((parents, children, *values.shape[1:]))
        padded[self.parent, self._slot] = values
        return padded

    def times_parent(self, left: Array, right: Array) -> Array:
        """For each key, its matrix in `left` times its parent's in `right`."""
        parents, children = len(right), self._most_children
        if parents * children > 3 * len(left):  # too ragged to pad
            return np.asarray(left @ right[self.parent])
        _, rows, inner = left.shape
        products = self.by_parent(left).reshape(parents, children * rows, inner) @ right
        products = products.reshape(parents * children, rows, right.shape[2])
        full = len(products) == len(left)
        return np.asarray(products if full else products[self.parent * children + self._slot])


@dataclass(frozen=True)
class Given:
    """Everything at some nodes."""

    steps: tuple[Step, ...]
    log_sigma: Array
    log_evidence: Array
    """log p(y | scales), less `Conditional.offset`."""

    @cached_property
    def noise_variance(self) -> Array:
        return np.exp(2 * _within(self.log_sigma, 300.0))


class Conditional:
    """The chain of stages for one factor and one prior. Unless `observed`, the prior alone."""

    def __init__(self, factor: Factor, prior: Blocks, observed: bool = True) -> None:
        self.factor, self.prior, self.observed = factor, prior, observed
        self.sigma_unknown = isinstance(prior.sigma, Scale)
        #: Which coordinates have log σ subtracted.
        self.sheared = np.array(
            [self.sigma_unknown and not b.times_sigma for b in prior.blocks for _ in b.scales]
            + [False] * self.sigma_unknown,
            dtype=bool,
        )
        rows, rounding = self._whitened_rows()
        if not observed:
            rows[:] = 0.0
        self.column_norms = np.sqrt(np.einsum("ij,ij->j", rows, rows))
        self.first, self.residual = self._first_stage(rows, rounding)

        flat = [stage for stage in self.stages if stage.flat]
        #: The number of observations, less the weights that are flat.
        self.freedom = factor.n * observed - sum(stage.width for stage in flat)
        #: The log σ at which `residual`, which no weights can explain, is likeliest.
        self.log_noise = (
            math.log(self.residual / max(self.freedom, 1)) / 2 if self.residual else 0.0
        )
        #: The part of the log evidence that is kept apart, since it can swamp the rest's digits.
        self.offset = (
            (factor.log_precision * observed - self.freedom * (LOG_2PI + 2 * self.log_noise)) / 2
            - (max(self.freedom, 1) / 2 if self.residual else 0.0)
            + sum(float(np.log(stage.root).sum()) for stage in flat)
        )

    def _whitened_rows(self) -> tuple[Array, Array]:
        """[columns of ξ, residual at the prior's location] but for a lead grouping's columns."""
        factor, prior = self.factor, self.prior
        raw = factor.rows_about(prior.origin(factor))
        location = prior.location[factor.dense_positions]
        if prior.intercept is not None:
            location[prior.intercept] = 0.0
        y = raw[:, -1] - raw[:, :-1] @ location if location.any() else raw[:, -1]

        blocks = prior.blocks
        if factor.lead is None and len(blocks[0].scales) > 1:  # the first stage is never per weight
            blocks = (Block(blocks[0].index[:0], np.empty(0)), *blocks)
        stages, columns, rounding, first_scale = [], [], [], 0
        for position, block in enumerate(blocks):
            if position == 0 and factor.lead is not None:
                assert block.root is not None
                stage = Stage(block, block.root, 0)
            else:
                at = np.searchsorted(factor.dense_positions, block.index)
                own = raw.take(at, axis=1)
                root = 1 / np.linalg.norm(own, axis=0) if block.root is None else block.root
                stage = Stage(block, root, first_scale)
                columns.append(stage.whiten_columns(own))
                squared = Stage(block, root**2, first_scale)
                rounding.append(np.sqrt(squared.whiten_columns(factor.rounding[at] ** 2)))
            stages.append(stage)
            first_scale += len(block.scales)
        self.stages = tuple(stages)
        rounding.append(factor.rounding[-1:] + np.abs(location) @ factor.rounding[:-1])
        return np.column_stack([*columns, y]), np.concatenate(rounding)

    def _first_stage(self, rows: Array, rounding: Array) -> tuple[Decomposition, float]:
        """Its decomposition, which holds for all nodes, and the irreducible sum of squares."""
        stage, levels = self.stages[0], len(self.factor.level_norms)
        if self.factor.lead is None:
            used = rows[:, : stage.width].any(axis=1)
            d, V, C, rest = decompose(rows[used][None], stage.width, rounding)
            rest = np.concatenate([rest[0], rows[~used, stage.width :]])
        else:
            d = (self.factor.level_norms * stage.root * self.observed)[None]
            V, C = None, rows[None, :levels]
            rest = rows[levels:]
        only_y = ~rest[:, :-1].any(axis=1)
        residual = float(rest[only_y, -1] @ rest[only_y, -1])
        rest = without_rounding(rest[~only_y], rounding[-rest.shape[1] :])
        return Decomposition(d, V, C, rest[None]), residual * (residual > rounding[-1] ** 2)

    def shear(self, t: Array) -> Array:
        """Nodes from the logs of the scales, along the last axis."""
        return np.asarray(t - t[..., -1:] * self.sheared)

    def unshear(self, x: Array) -> Array:
        """The logs of the scales at some nodes."""
        return np.asarray(x + x[..., -1:] * self.sheared)

    def log_evidence(self, x: Array) -> Array:
        """log p(y | scales) − `offset` at nodes shaped (node, scale)."""
        parts = [given.log_evidence for _, given in self.chunks(x)]
        return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0), *parts])

    def chunks(self, x: Array, per_node: int = 0) -> Iterator[tuple[slice, Given]]:
        """Work through the nodes in pieces; the caller holds `per_node` numbers for each node."""
        if not len(x):
            return
        if self.factor.lead is not None and len(self._least_spreads) > 1:
            # Far along the plateau, the groups' rows would shrink below the rounding of the others.
            x = self.held_on_plateau(x, PLATEAU_DEPTH)
        log_sigma, ratios = self._log_ratios(x)
        starts = [np.ones(len(x), dtype=bool) for _ in ratios]
        if all(ratio.ndim == 1 for ratio in ratios):
            for k, ratio in enumerate(ratios):
                np.not_equal(ratio[1:], ratio[:-1], out=starts[k][1:])
                if k:
                    starts[k] |= starts[k - 1]
        cuts = [0, len(x)]
        costs = list(zip(self._costs, starts, strict=True))
        if len(x) * per_node + sum(c * np.count_nonzero(new) for c, new in costs) > CHUNK_ENTRIES:
            work = np.cumsum(sum(c * new for c, new in costs) + per_node) // CHUNK_ENTRIES
            cuts[1:1] = 1 + np.flatnonzero(np.diff(work))
        for nodes in (slice(*ends) for ends in pairwise(cuts)):
            pieces = [(r[nodes], new[nodes]) for r, new in zip(ratios, starts, strict=True)]
            with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
                given = self._given(pieces, log_sigma[nodes])
            yield nodes, given

    def _log_ratios(self, x: Array) -> tuple[Array, list[Array]]:
        """log σ, and each stage's ρ."""
        sigma = self.prior.sigma
        log_sigma = x[:, -1] if isinstance(sigma, Scale) else np.full(len(x), math.log(sigma))
        return log_sigma, [s.log_ratio(x, log_sigma, self.sigma_unknown) for s in self.stages]

    def held_on_plateau(self, x: Array, depth: float) -> Array:
        """The nodes, with σ raised to no less than `depth` nats below every other spread.

        If the weights can fit any response, everything levels off as σ vanishes, and this changes
        it by e^(−2·depth) at most. Otherwise the nodes stay as they are.
        """
        if not self._least_spreads:
            return x
        ratios = self._log_ratios(x)[1]
        least = np.column_stack([ratios[k] + spread for k, spread in self._least_spreads.items()])
        lift = np.maximum(least.min(axis=1) - depth, 0.0)
        return np.asarray(x + lift[:, None] * self.shear(np.eye(x.shape[1])[-1]))

    @cached_property
    def _least_spreads(self) -> dict[int, float]:
        """By stage, the log of the least singular value that it needs to fit any response."""
        first, *later = self.stages
        growing = any(stage.block.times_sigma and stage.block.scales for stage in later)
        if self.residual or not self.sigma_unknown or first.block.times_sigma or growing:
            return {}
        # A block that is relative to σ vanishes with it, so it counts as noise.
        noisy = (
            np.repeat(
                [s.block.times_sigma for s in later],
                np.array([s.width for s in later], dtype=np.intp),
            )
            > 0
        )
        noise = math.log(math.hypot(1, *self.column_norms[-1 - len(noisy) : -1][noisy]))
        own = self.first.d[0][self.first.d[0] > 0]
        spreads = {0: math.log(own.min()) - noise} if len(own) and not first.flat else {}
        if needed := math.ceil(self.factor.n) - len(own):
            d = np.linalg.svd(self.first.rest[0, :, :-1][:, ~noisy], compute_uv=False)
            if not (0 < needed <= len(d) and d[needed - 1] > 1e-10 * d[0]):
                return {}
            held = (k for k, s in enumerate(later, 1) if not (s.flat or s.block.times_sigma))
            spreads |= dict.fromkeys(held, math.log(d[needed - 1]) - noise)
        return spreads

    @cached_property
    def _costs(self) -> list[int]:
        """How many numbers a key of each stage takes."""
        rows = self.first.d.shape[1] + self.first.rest.shape[1]
        columns = self.first.C.shape[2]
        costs = [rows * columns]
        for stage in self.stages[1:]:
            rows, columns = min(rows, columns), columns - stage.width
            costs.append(rows * columns + stage.per_weight * 4 * rows * stage.width)
        return costs

    def _given(self, pieces: list[tuple[Array, Array]], log_sigma: Array) -> Given:
        steps: list[Step] = []
        parts, rows, total = self.first, np.empty(0), np.zeros(1)
        key = np.zeros(len(log_sigma), dtype=np.intp)
        for stage, (ratio, new) in zip(self.stages, pieces, strict=True):
            new[0] = True
            first_nodes = new.nonzero()[0]
            parent, key = key[first_nodes], _run_numbers(first_nodes, len(new))
            growth = np.exp(2 * _within(ratio[first_nodes], MAX_LOG_RATIO))
            gain = None
            if stage.per_weight:
                gain, growth = np.sqrt(growth), np.ones(len(growth))
                rows[:, :, : stage.width] *= gain[:, None]
            if steps:
                parts = decompose(rows, stage.width)
            pick = slice(None) if len(parts.d) == 1 else parent
            squares = (parts.d**2)[pick]
            if stage.flat:
                k = np.broadcast_to(squares, (len(parent), stage.width))
                variance, kept = 1 / k, np.zeros(k.shape)
            else:
                k = 1 + squares * growth[:, None]
                kept = 1 / k
                variance = kept * growth[:, None]
            total = total[parent] - np.log(k) @ np.full(k.shape[1], 0.5)
            steps.append(Step(stage, parts, parent, key, variance, growth, gain))
            if stage is not self.stages[-1]:
                rest = np.broadcast_to(parts.rest[pick], (len(parent), *parts.rest.shape[1:]))
                rows = np.concatenate([np.sqrt(kept)[:, :, None] * parts.C[pick], rest], axis=1)
        left = np.vecdot(parts.rest[:, :, 0], parts.rest[:, :, 0])[pick]
        left = left + np.vecdot(kept, (parts.C[:, :, 0] ** 2)[pick])

        excess = log_sigma - self.log_noise
        precision = np.exp(-2 * _within(log_sigma, 340.0))
        log_evidence = total[key] - self.freedom * excess - left[key] * precision / 2
        if self.residual:
            log_evidence -= max(self.freedom, 1) / 2 * np.expm1(-2 * excess)
        return Given(tuple(steps), log_sigma, np.fmax(log_evidence, -np.inf))


def _within(values: Array, bound: float) -> Array:
    """Faster than `np.clip`, whose checks show in the time of a small fit."""
    return np.minimum(np.maximum(values, -bound), bound)


def _run_numbers(starts: Indices, length: int) -> Indices:
    """For each of `length` places, the number of the run that it is in."""
    numbers = np.arange(len(starts))
    if len(starts) == length:
        return numbers
    return numbers.repeat(np.concatenate([starts[1:], [length]]) - starts)
