"""Where the chain's log evidence is curved, and where it levels off."""

import math

import numpy as np

from linbayes.analytic.gaussian.solver import Landscape
from linbayes.analytic.gaussian.spectral.chain import Chain

#: With no residual to go by, σ is taken to curve the evidence this many nats below the size of y.
UNRESOLVED_NOISE = 4.0

#: The cost of a node, of an entry of an array, and of each cubed column of a decomposition.
NODE_OPERATIONS, ENTRY_OPERATIONS, CUBE_OPERATIONS = 333, 8.3, 6.7

#: A grid has about this many nodes along an axis, which share the stages before that axis.
AXIS_NODES = 50


def landscape(chain: Chain) -> Landscape:
    """A term curves the evidence from where its largest column counts to where its least fits y."""
    problem, norms = chain.problem, chain.column_norms
    sigma_unknown = bool(problem.noise.hyperparameters)
    noise = _noise_range(chain, sigma_unknown)
    signal = max(noise[0], math.log(norms[-1] or 1e-300))
    ranges, explains_all, relative, start = [], [], [], 0
    for position, stage in enumerate(chain.stages):
        sizes = chain.first.d[0] if position == 0 else norms[start : start + stage.width]
        start += stage.width * (position > 0 or chain.factor.absorbed is None)
        if (term := stage.term).scales:
            sizes = sizes[sizes > 0] if sizes.any() else np.ones(1)
            ends = -math.log(sizes.max()), signal - noise[0] - math.log(sizes.min())
            shift = 0.0 if sigma_unknown or term.times_sigma else noise[0]
            ranges.append([end / term.exponent + shift for end in ends])
            size = signal - math.log(sizes @ sizes) / 2 - noise[1] * term.times_sigma
            explains_all.append(size / term.exponent)
            relative.append(sigma_unknown and not term.times_sigma)
    return Landscape(
        relative=np.array(relative + [False] * sigma_unknown, dtype=bool),
        ranges=np.array(ranges + [list(noise)] * sigma_unknown).reshape(-1, 2),
        explains_all=np.array(explains_all + [noise[1]] * sigma_unknown),
        may_fit_exactly=not chain.residual,
        may_cancel=len(chain.stages) > 1,  # the first goes by its singular values, not by norms
        known_spread=max(0.0, math.log(norms.max() or 1.0) - noise[1]) * sigma_unknown,
        grid_share=operations(chain, AXIS_NODES) / operations(chain),
    )


def _noise_range(chain: Chain, sigma_unknown: bool) -> tuple[float, float]:
    if not sigma_unknown:
        known = float(chain.problem.noise.log_sigma(np.empty((1, 0)))[0])
        return known, known
    size = float(chain.column_norms[-1]) / math.sqrt(chain.factor.n)
    high = math.log(size) if size else 0.0
    low = chain.log_noise if chain.residual else high - UNRESOLVED_NOISE
    return min(low, high), max(low, high)


def branch_entries(chain: Chain) -> list[int]:
    """How many numbers a branch of each stage takes."""
    rows, columns = chain.first.d.shape[1] + chain.first.rest.shape[1], chain.first.C.shape[2]
    entries = [rows * columns]
    for stage in chain.stages[1:]:
        rows, columns = min(rows, columns), columns - stage.width
        entries.append(rows * columns)
    return entries


def operations(chain: Chain, axis_nodes: int = 1) -> float:
    """Of a node, in a grid with so many along each axis."""
    entries, count = branch_entries(chain), len(chain.problem.hyperparameters)
    costs = [ENTRY_OPERATIONS * entries[0] if len(entries) == 1 else 0.0] + [
        ENTRY_OPERATIONS * size * stage.width**0.5 + CUBE_OPERATIONS * stage.width**3
        for size, stage in zip(entries, chain.stages[1:], strict=False)
    ]
    total, axes_before = float(NODE_OPERATIONS), 0
    for cost, stage in zip(costs, chain.stages, strict=True):
        sharing = axis_nodes ** max(count - max(axes_before, 1), 0)
        total += (cost + ENTRY_OPERATIONS * entries[-1]) / sharing
        axes_before += len(stage.term.scales)
    return total


def least_spreads(chain: Chain) -> dict[int, float]:
    """By stage, the log of the least singular value that it needs to fit any response.

    Empty unless the evidence levels off as σ vanishes.
    """
    first, *later = (stage.term for stage in chain.stages)
    growing = any(term.times_sigma and term.scales for term in later)
    if chain.residual or not chain.problem.noise.hyperparameters or first.times_sigma or growing:
        return {}
    # A term that is relative to σ vanishes with it, so it counts as noise.
    noisy = np.array([term.times_sigma for term in later for _ in term.index], dtype=bool)
    noise = math.log(math.hypot(1, *chain.column_norms[-1 - len(noisy) : -1][noisy]))
    own = chain.first.d[0][chain.first.d[0] > 0]
    spreads = {0: math.log(own.min()) - noise} if len(own) and not first.flat else {}
    if needed := math.ceil(chain.factor.n) - len(own):
        d = np.linalg.svd(chain.first.rest[0, :, :-1][:, ~noisy], compute_uv=False)
        if not (0 < needed <= len(d) and d[needed - 1] > 1e-10 * d[0]):  # not of full row rank
            return {}
        held = (k for k, term in enumerate(later, 1) if not (term.flat or term.times_sigma))
        spreads |= dict.fromkeys(held, math.log(d[needed - 1]) - noise)
    return spreads
