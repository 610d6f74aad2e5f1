"""Where the chain's evidence bends, and where it levels off."""

import math

import numpy as np

from linbayes.analytic.gaussian.solver import Landscape
from linbayes.analytic.gaussian.spectral.chain import Chain
from linbayes.models.types import Array

#: With no residual to go by, σ is taken to bend the evidence this many nats below the size of y.
UNRESOLVED_NOISE = 4.0

#: Seconds for a node, for an entry of an array, and for each cubed column of a decomposition.
NODE_SECONDS, ENTRY_SECONDS, CUBE_SECONDS = 2e-7, 5e-9, 4e-9

#: A grid has about this many nodes along an axis, which share the stages before that axis.
AXIS_NODES = 50


def landscape(chain: Chain) -> Landscape:
    """A term bends the evidence from where its largest column counts to where its least fits y."""
    problem, norms = chain.problem, chain.column_norms
    sigma_unknown = bool(problem.noise.hyperparameters)
    noise = _noise_bends(chain, sigma_unknown)
    signal = max(noise[0], math.log(norms[-1] or 1e-300))
    bends, explains_all, relative, start = [], [], [], 0
    for position, stage in enumerate(chain.stages):
        sizes = chain.first.d[0] if position == 0 else norms[start : start + stage.width]
        start += stage.width * (position > 0 or chain.factor.lead is None)
        if (term := stage.term).scales:
            sizes = sizes[sizes > 0] if sizes.any() else np.ones(1)
            ends = -math.log(sizes.max()), signal - noise[0] - math.log(sizes.min())
            shift = 0.0 if sigma_unknown or term.times_sigma else noise[0]
            bends.append([end / term.exponent + shift for end in ends])
            size = signal - math.log(sizes @ sizes) / 2 - noise[1] * term.times_sigma
            explains_all.append(size / term.exponent)
            relative.append(sigma_unknown and not term.times_sigma)
    costs = _stage_seconds(chain)
    axes_before = np.cumsum([0, *(len(stage.term.scales) for stage in chain.stages[:-1])])
    later_axes = (len(bends) + sigma_unknown - np.maximum(axes_before, 1)).clip(0)
    return Landscape(
        relative=np.array(relative + [False] * sigma_unknown, dtype=bool),
        bends=np.array(bends + [list(noise)] * sigma_unknown).reshape(-1, 2),
        explains_all=np.array(explains_all + [noise[1]] * sigma_unknown),
        noise_bends=noise,
        ends_with_sigma=sigma_unknown,
        may_fit_exactly=not chain.residual,
        farthest_bend=max(0.0, math.log(norms.max() or 1.0) - noise[1]) * sigma_unknown,
        reach=math.inf,
        node_seconds=float(costs.sum()) + NODE_SECONDS,
        shared_node_seconds=float(costs @ float(AXIS_NODES) ** -later_axes) + NODE_SECONDS,
    )


def _noise_bends(chain: Chain, sigma_unknown: bool) -> tuple[float, float]:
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


def _stage_seconds(chain: Chain) -> Array:
    """What each stage costs for each branch of the stage before."""
    entries = branch_entries(chain)
    pairs = zip(entries, chain.stages[1:], strict=False)
    later = [
        ENTRY_SECONDS * size * stage.width**0.5 + CUBE_SECONDS * stage.width**3
        for size, stage in pairs
    ]
    first = ENTRY_SECONDS * entries[0] if len(entries) == 1 else 0.0
    return np.asarray(np.array([first, *later]) + ENTRY_SECONDS * entries[-1])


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
