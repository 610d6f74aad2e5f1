"""The terms of the prior, integrated out one after another by singular value decompositions.

A stage whitens its term, so that its weights ξ are N(0, s²I), and decomposes their columns as
U·diag(d)·Vᵀ. With ρ = log(s/σ) and k = 1 + d²·e^{2ρ}, the rotated weights η = Vᵀξ are independent
given the later weights β:

    η ~ N(d·v·(c − Cβ), σ²·v),    v = e^{2ρ}/k,    [C c] = Uᵀ[later columns, y],

and they leave the rows [C c]/√k to the next stage, and −½·Σ log k to the log evidence. A flat term
is the limit ρ → ∞. The first stage's decomposition holds for every θ.

Source: Greengard, Gelman and Vehtari, "A Fast Linear Regression via SVD and Marginalization",
extended to several terms.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from linbayes.analytic.gaussian.decompose import Decomposition, decompose, without_rounding
from linbayes.analytic.gaussian.solver import MAX_LOG_RATIO
from linbayes.analytic.gaussian.spectral.sharing import Branches
from linbayes.models.priors.terms import Root, ScaledTerm
from linbayes.models.problem import Problem
from linbayes.models.statistics.factor import QRFactor
from linbayes.models.types import LOG_2PI, Array, Mask

#: |log σ| is held to this wherever σ² or 1/σ² is formed, which keeps both within float64's range.
MAX_LOG_SIGMA = 340.0


def accepts(problem: Problem) -> bool:
    """Whether one ratio for each term is all that θ does to the rows of a factor."""
    simple = all(isinstance(t, ScaledTerm) and len(t.scales) <= 1 for t in problem.terms)
    return simple and isinstance(problem.statistics, QRFactor) and problem.noise.one_variance


@dataclass(frozen=True)
class Stage:
    """A term in the chain: u[index] = location[index] + root · ξ."""

    term: ScaledTerm
    root: Root
    coordinate: int
    """Of the term's scale in θ, if it has one."""

    @property
    def width(self) -> int:
        return len(self.term.index)

    def log_ratio(self, theta: Array, log_sigma: Array) -> Array:
        """ρ at each node."""
        term = self.term
        own = term.exponent * theta[:, self.coordinate] if term.scales else np.zeros(len(theta))
        return own if term.times_sigma or term.flat else own - log_sigma


@dataclass(frozen=True)
class Step:
    """A stage on each of its branches."""

    stage: Stage
    branches: Branches
    parts: Decomposition
    """One for each parent."""
    variance: Array
    """v, shaped (branch, direction)."""
    prior_variance: Array
    """e^{2ρ} for each branch: the variance, in units of σ², of the directions that V lacks."""

    @property
    def thin(self) -> bool:
        return bool(self.variance.shape[1] < self.stage.width)

    @cached_property
    def slope(self) -> Array:
        """d·v, shaped (branch, direction)."""
        return self.branches.inherit(self.parts.d) * self.variance


@dataclass(frozen=True)
class Elimination:
    """Every stage at some nodes."""

    steps: tuple[Step, ...]
    log_sigma: Array
    log_evidence: Array
    """log p(y | θ), less `Chain.offset`."""

    @cached_property
    def noise_variance(self) -> Array:
        return np.exp(2 * _within(self.log_sigma, MAX_LOG_SIGMA - 40))


class Chain:
    """The stages of one problem. Unless `observed`, of its prior alone."""

    def __init__(self, problem: Problem, observed: bool) -> None:
        assert isinstance(problem.statistics, QRFactor)
        self.problem, self.factor, self.observed = problem, problem.statistics, observed
        self.stages, rows, rounding = self._whitened_rows()
        if not observed:
            rows[:] = 0.0
        self.column_norms = np.sqrt(np.einsum("ij,ij->j", rows, rows))
        self.first, self.residual = self._first_stage(rows, rounding)
        flat = [stage for stage in self.stages if stage.term.flat]
        #: The number of observations, less the weights that are flat.
        self.freedom = self.factor.n * observed - sum(stage.width for stage in flat)
        #: The log σ at which `residual`, which no weights can explain, is likeliest.
        self.log_noise = (
            math.log(self.residual / max(self.freedom, 1)) / 2 if self.residual else 0.0
        )
        constant = self.factor.log_precision * observed - self.freedom * LOG_2PI
        self.offset = (
            (constant - 2 * self.freedom * self.log_noise) / 2
            - (max(self.freedom, 1) / 2 if self.residual else 0.0)
            + sum(float(np.log(stage.root.sds).sum()) for stage in flat)
        )

    def eliminate(self, ratios: list[Array], starts: list[Mask], log_sigma: Array) -> Elimination:
        """Each stage comes with its ρ at every node, and with the nodes that start its branches."""
        steps: list[Step] = []
        parts, branches, log_shrinkage = self.first, None, np.zeros(1)
        for stage, ratio, new in zip(self.stages, ratios, starts, strict=True):
            branches = Branches.grown(new, branches)
            prior_variance = np.exp(2 * _within(ratio[branches.first_nodes], MAX_LOG_RATIO))
            k, variance, passed = _shrink(stage, branches.inherit(parts.d**2), prior_variance)
            log_shrinkage = log_shrinkage[branches.parent] - np.log(k) @ np.full(k.shape[1], 0.5)
            steps.append(Step(stage, branches, parts, variance, prior_variance))
            if len(steps) < len(self.stages):
                parts = decompose(_rows_left(steps[-1], passed), self.stages[len(steps)].width)
        assert branches is not None
        # After the last stage only y's column is left.
        squares = branches.inherit(np.vecdot(parts.rest[:, :, 0], parts.rest[:, :, 0]))
        squares = squares + np.vecdot(passed, branches.inherit(parts.C[:, :, 0] ** 2))
        logs = log_shrinkage[branches.of_node] + self._log_noise(
            squares[branches.of_node], log_sigma
        )
        # It is +∞ where a prior e³³ times σ has shrunk a flat weight's column below its rounding.
        return Elimination(tuple(steps), log_sigma, np.where(logs < np.inf, logs, -np.inf))

    def _log_noise(self, squares: Array, log_sigma: Array) -> Array:
        """−freedom · log σ − (residual + squares)/2σ², about `log_noise` to keep its digits."""
        excess = log_sigma - self.log_noise
        logs = -self.freedom * excess - squares * np.exp(-2 * _within(log_sigma, MAX_LOG_SIGMA)) / 2
        if self.residual:
            logs -= max(self.freedom, 1) / 2 * np.expm1(-2 * excess)
        return np.asarray(logs)

    def _whitened_rows(self) -> tuple[tuple[Stage, ...], Array, Array]:
        """The stages; [ξ's columns, y less its prior mean] but the absorbed; their rounding."""
        factor, problem = self.factor, self.problem
        raw = factor.rows_about(problem.origin(len(factor.shift)))
        location = problem.remaining_location[factor.dense_positions]
        y = raw[:, -1] - raw[:, :-1] @ location if location.any() else raw[:, -1]
        stages, columns, rounding = [], [], []
        for term, place in problem.places.items():
            assert isinstance(term, ScaledTerm)
            root = term.root
            if term.groupings != (factor.absorbed,):
                at = np.searchsorted(factor.dense_positions, term.index)
                own = raw.take(at, axis=1)
                root = Root(1 / np.linalg.norm(own, axis=0)) if term.flat else root
                columns.append(root.load(own))
                squares = factor.rounding[at] ** 2
                rounding.append(
                    root.sds * np.sqrt(squares if root.matrix is None else squares @ root.matrix**2)
                )
            stages.append(Stage(term, root, place.start))
        rounding.append(factor.rounding[-1:] + np.abs(location) @ factor.rounding[:-1])
        return tuple(stages), np.column_stack([*columns, y]), np.concatenate(rounding)

    def _first_stage(self, rows: Array, rounding: Array) -> tuple[Decomposition, float]:
        """Its decomposition, and the sum of squares that no weights can explain."""
        stage, levels = self.stages[0], len(self.factor.level_norms)
        if self.factor.absorbed is None:
            used = rows[:, : stage.width].any(axis=1)
            d, V, C, rest = decompose(rows[used][None], stage.width, rounding)
            rest = np.concatenate([rest[0], rows[~used, stage.width :]])
        else:  # a grouping's indicators are orthogonal already
            d = (self.factor.level_norms * stage.root.sds * self.observed)[None]
            V, C, rest = None, rows[None, :levels], rows[levels:]
        only_y = ~rest[:, :-1].any(axis=1)
        residual = float(rest[only_y, -1] @ rest[only_y, -1])
        rest = without_rounding(rest[~only_y], rounding[-rest.shape[1] :])
        return Decomposition(d, V, C, rest[None]), residual * (residual > rounding[-1] ** 2)


def _shrink(stage: Stage, squares: Array, prior_variance: Array) -> tuple[Array, Array, Array]:
    """k, v, and the share 1/k of each row that is passed on; each shaped (branch, direction)."""
    if stage.term.flat:
        k = np.broadcast_to(squares, (len(prior_variance), stage.width))
        return k, 1 / k, np.zeros(k.shape)
    k = 1 + squares * prior_variance[:, None]
    passed = 1 / k
    return k, passed * prior_variance[:, None], passed


def _rows_left(step: Step, passed: Array) -> Array:
    """[C c]/√k, and the rows that the stage's columns do not touch."""
    C, rest = step.branches.inherit(step.parts.C), step.branches.inherit(step.parts.rest)
    rest = np.broadcast_to(rest, (len(step.branches), *rest.shape[1:]))
    return np.concatenate([np.sqrt(passed)[:, :, None] * C, rest], axis=1)


def _within(values: Array, bound: float) -> Array:
    return np.minimum(np.maximum(values, -bound), bound)  # on few nodes, far quicker than clip
