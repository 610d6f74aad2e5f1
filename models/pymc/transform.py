"""Coordinates z for the weights that are nearly standard normal a posteriori, whatever θ is.

Stage by stage and level by level, with the Gaussians of `stages` and LLᵀ their precision,

    v = L⁻ᵀ · (z − L⁻¹ · C·[−1, earlier v]/σ²),    log |dv/dz| = −Σ log Lᵢᵢ.

That is non-centred where the data say little and centred where they say much. It is invertible
for any numbers, so the model stays right with other data or another likelihood.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable as Tensor

from linbayes.models.priors.terms import Term
from linbayes.models.pymc.among import SymbolicAmong, SymbolicKernel
from linbayes.models.pymc.elimination import JITTER, EliminationStage, levels
from linbayes.models.pymc.terms import SymbolicRoot

#: Up to this size a Cholesky factor is written out, and runs as one loop over the levels. LAPACK
#: is called once for each level, which is many times slower; a larger graph is slow to compile.
MAX_WRITTEN_OUT = 4


class StageMap(NamedTuple):
    """One stage's map between z and v, both flat."""

    colour: Callable[[Tensor], Tensor]
    whiten: Callable[[Tensor], Tensor]
    log_volume: Tensor


def stage_map(
    stage: EliminationStage,
    numbers: Mapping[str, Tensor],
    roots: Mapping[Term, SymbolicRoot],
    amongs: Mapping[Term, SymbolicAmong],
    sigma: Tensor,
    earlier: Tensor,
) -> StageMap:
    """`numbers` are the stage's own, and `earlier` is [−1, the v placed before it]."""
    if stage.kind == "constant":
        mean, root = numbers["mean"], numbers["root"]
        return StageMap(
            lambda z: mean + root @ z,
            lambda v: pt.linalg.solve_triangular(root, v - mean, lower=True),
            pt.log(pt.diagonal(root)).sum(),
        )
    dense, information = numbers["dense"], numbers["information"]
    linear = dense @ earlier[: dense.type.shape[1]]
    if "values" in numbers:
        linear = linear[numbers["rows"]].inc(numbers["values"] * earlier[numbers["columns"]])
    if stage.kind == "each block":
        (term,) = stage.terms
        kernel = amongs[term]
        assert isinstance(kernel, SymbolicKernel)
        return _by_blocks(kernel, information * sigma**-2, roots[term], -linear * sigma**-2)
    # The prior's precision is shaped (k, k, 1), or (1, 1, weight) for each weight alone.
    if stage.kind == "each weight":
        each = [roots[term].precision_diagonal * float(not term.flat) for term in stage.terms]
        prior = pt.concatenate(each)[None, None]
    elif stage.kind in ("each level", "rotated"):
        prior = roots[stage.terms[0]].precision[:, :, None]
    else:
        prior = _block_diagonal(stage, roots)[:, :, None]
    if "steady_linear" in numbers:
        prior = prior + numbers["steady_information"]
        linear = linear + numbers["steady_linear"] * sigma**2
    k, _, count = information.type.shape
    solver = _written_out if k <= MAX_WRITTEN_OUT else _by_lapack
    if stage.kind != "rotated":
        return solver(information, prior, -linear, sigma**-2, k, count)

    def times(flat: Tensor, matrix: Tensor) -> Tensor:
        return (flat.reshape((k, -1)) @ matrix).ravel()

    basis = numbers["basis"]
    inner = solver(information, prior, -times(linear, basis), sigma**-2, k, count)
    return StageMap(
        lambda z: times(inner.colour(z), basis.T),
        lambda v: inner.whiten(times(v, numbers["inverse"].T)),
        inner.log_volume + k * numbers["volume"],
    )


def _by_blocks(
    kernel: SymbolicKernel, information: Tensor, root: SymbolicRoot, linear: Tensor
) -> StageMap:
    """For v = R·η, in which the precision is Rᵀ·diag(information)·R + I/τ².

    That takes a factor for each gradient, but follows the length, as no fixed basis does.
    """
    factors, shifts = [], []
    for blocks in kernel.blocks:
        R, unit = blocks.root, np.eye(blocks.levels.shape[1])
        prior = pt.where(blocks.levels < kernel.among.size, root.precision[0, 0], 1.0)
        precision = (R.mT * blocks.gather(information)[:, None]) @ R + prior[:, None] * unit
        factors.append(L := pt.linalg.cholesky(precision * (1 + JITTER * unit)))
        on_eta = (R * blocks.gather(linear)[..., None]).sum(axis=1)
        shifts.append(pt.linalg.solve_triangular(L, on_eta, lower=True, b_ndim=1))
    parts = list(zip(kernel.blocks, factors, shifts, strict=True))

    def colour(z: Tensor) -> Tensor:
        return kernel.joined([
            blocks.colour(pt.linalg.solve_triangular(L.mT, blocks.gather(z) + shift, b_ndim=1))
            for blocks, L, shift in parts
        ])  # fmt: skip

    def whiten(v: Tensor) -> Tensor:
        return kernel.joined([
            pt.matvec(L.mT, blocks.whiten(blocks.gather(v))) - shift for blocks, L, shift in parts
        ])  # fmt: skip

    log_factors = sum(pt.log(pt.diagonal(L, axis1=-2, axis2=-1)).sum() for L in factors)
    return StageMap(colour, whiten, kernel.log_volume - log_factors)


def _block_diagonal(stage: EliminationStage, roots: Mapping[Term, SymbolicRoot]) -> Tensor:
    matrix, start = pt.zeros((len(stage.index),) * 2), 0
    for term in stage.terms:
        size = len(term.index)
        if not term.flat:
            at = start + np.arange(size).reshape(term.width, levels(term))
            matrix = matrix[at[:, None], at[None]].inc(roots[term].precision[:, :, None])
        start += size
    return matrix


def _by_lapack(
    information: Tensor, prior: Tensor, linear: Tensor, weight: Tensor, k: int, count: int
) -> StageMap:
    """For precisions weight · information + prior, which times the means give weight · linear."""

    def by_level(flat: Tensor) -> Tensor:
        return flat if count == 1 else flat.reshape((k, count)).T

    precision = (information * weight + prior).transpose(2, 0, 1) * (1 + JITTER * np.eye(k))
    L = pt.linalg.cholesky(precision[0] if count == 1 else precision)
    shift = pt.linalg.solve_triangular(L, by_level(linear * weight), lower=True, b_ndim=1)
    return StageMap(
        lambda z: pt.linalg.solve_triangular(L.mT, by_level(z) + shift, b_ndim=1).T.ravel(),
        lambda v: (pt.matvec(L.mT, by_level(v)) - shift).T.ravel(),
        -pt.log(pt.diagonal(L, axis1=-2, axis2=-1)).sum(),
    )


def _written_out(
    information: Tensor, prior: Tensor, linear: Tensor, weight: Tensor, k: int, count: int
) -> StageMap:
    """The same, with each entry of L a vector over the levels."""

    def columns(flat: Tensor) -> list[Tensor]:
        return [flat[i * count : (i + 1) * count] for i in range(k)]

    L: dict[tuple[int, int], Tensor] = {}
    shift: list[Tensor] = []
    for i, own in enumerate(columns(linear)):
        for j in range(i + 1):
            entry = (information[i, j] * weight + prior[i, j]) * (1 + JITTER * (i == j))
            entry -= sum(L[i, m] * L[j, m] for m in range(j))
            L[i, j] = pt.sqrt(entry) if i == j else entry / L[j, j]
        shift.append((own * weight - sum(L[i, m] * shift[m] for m in range(i))) / L[i, i])

    def colour(flat: Tensor) -> Tensor:
        v = columns(flat)
        for i in reversed(range(k)):
            v[i] = (v[i] + shift[i] - sum(L[m, i] * v[m] for m in range(i + 1, k))) / L[i, i]
        return pt.concatenate(v)

    def whiten(flat: Tensor) -> Tensor:
        v = columns(flat)
        return pt.concatenate(
            [sum(L[m, i] * v[m] for m in range(i, k)) - shift[i] for i in range(k)]
        )

    return StageMap(colour, whiten, -pt.add(*(pt.log(L[i, i]) for i in range(k)), 0).sum())
