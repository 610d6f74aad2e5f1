"""Linear functions of the weights, and their Gaussians given the scales."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from linbayes.analytic.gaussian.spectral.chain import Conditional, Given, Step
from linbayes.models.data.batch import Array, Batch, Indices
from linbayes.models.statistics.factor import EPS


@dataclass(frozen=True)
class Loadings:
    """Linear functions of the weights, a row for each, in the coordinates of the stages."""

    first: Any
    """On the first stage's rotated weights η. A sparse array if that stage is a grouping."""
    outside: Array
    """The squared norm of what the first stage's V does not span."""
    later: Array
    """On the later stages' ξ."""
    constant: Array
    unseen: Array | None = None
    """Shaped (row, grouping): the squared loading on a new effect from that grouping."""
    noise: Array | None = None
    """The multiple of σ² that is added to the variance."""

    def __len__(self) -> int:
        return len(self.constant)

    def take(self, rows: slice | Indices) -> "Loadings":
        arrays = (self.first, self.outside, self.later, self.constant, self.unseen, self.noise)
        return Loadings(*(None if values is None else values[rows] for values in arrays))  # type: ignore[arg-type]


def of_rows(conditional: Conditional, batch: Batch, noise: Array | None = None) -> Loadings:
    """The mean response of each row of a batch."""
    factor, n = conditional.factor, len(batch)
    columns, lead, unseen = [centred(conditional, batch.X)], None, None
    if batch.groups:
        from scipy import sparse

        unseen = np.zeros((n, len(batch.groups)))
        for grouping, group in enumerate(batch.groups):
            values, seen = np.ones(n) if group.values is None else group.values, group.codes >= 0
            unseen[~seen, grouping] = values[~seen] ** 2
            entries = (values * seen, group.codes * seen, np.arange(n + 1))
            indicators = sparse.csr_array(entries, (n, group.size))
            if grouping == factor.lead:
                lead = indicators
            else:
                columns.append(indicators.toarray())
        unseen = unseen if unseen.any() else None
    dense = columns[0] if len(columns) == 1 else np.hstack(columns)
    return Loadings(*_load(conditional, dense, lead), unseen, noise)


def of_contrasts(conditional: Conditional, matrix: Array) -> Loadings:
    """Each row of `matrix` times the weights."""
    factor = conditional.factor
    lead = None if factor.lead is None else matrix[:, factor.group_positions(factor.lead)]
    return Loadings(
        *_load(conditional, centred(conditional, matrix[:, factor.dense_positions]), lead)
    )


def of_weights(conditional: Conditional) -> Loadings:
    """The weights themselves, with no matrix as large as their number squared."""
    prior, stage, V = conditional.prior, conditional.stages[0], conditional.first.V
    n, index = len(prior.location), stage.block.index
    later, outside = np.zeros((n, conditional.first.C.shape[2] - 1)), np.zeros(n)
    start = 0
    for other in conditional.stages[1:]:
        root = np.diag(other.root) if other.root.ndim == 1 else other.root
        later[other.block.index, start : start + other.width] = root
        start += other.width
    redone = [] if prior.centre is None or prior.intercept is None else [prior.intercept]
    first: Any
    if conditional.factor.lead is not None:
        from scipy import sparse

        first = sparse.csr_array((stage.root, (index, np.arange(stage.width))), (n, stage.width))
    else:
        basis = np.eye(stage.width) if V is None else V[0]
        first = np.zeros((n, basis.shape[1]))
        first[index] = basis * stage.root[:, None] if stage.root.ndim == 1 else stage.root @ basis
        if basis.shape[1] < stage.width:
            whole = (stage.root.reshape(stage.width, -1) ** 2).sum(axis=1)
            outside[index] = whole - np.einsum("ij,ij->i", first, first)[index]
            redone += list(index[outside[index] < 1e-3 * whole])  # where that difference cancels
    constant = prior.location.copy()
    if redone:
        units = np.zeros((len(redone), n))
        units[np.arange(len(redone)), redone] = 1.0
        exact = of_contrasts(conditional, units)
        later[redone], outside[redone], constant[redone] = (
            exact.later,
            exact.outside,
            exact.constant,
        )
        if conditional.factor.lead is None:
            first[redone] = exact.first
    return Loadings(first, outside, later, constant)


def centred(conditional: Conditional, dense: Array) -> Array:
    """Loadings on the first weights w as loadings on u."""
    prior, width = conditional.prior, conditional.factor.n_fixed
    if prior.centre is None:
        return dense
    centre = np.zeros(dense.shape[1])
    centre[:width] = prior.centre[:width]
    ones = dense[:, prior.intercept]
    return dense - (centre if np.all(ones == 1) else ones[:, None] * centre)


def _load(conditional: Conditional, dense: Array, lead: Any) -> tuple[Any, Array, Array, Array]:
    positions, V = conditional.factor.dense_positions, conditional.first.V
    whitened = [
        stage.whiten_columns(dense.take(np.searchsorted(positions, stage.block.index), axis=1))
        for stage in conditional.stages[lead is not None :]
    ]
    outside = np.zeros(len(dense))
    if lead is not None:
        first = lead * conditional.stages[0].root[0]
    else:
        first = whitened.pop(0)
        if V is not None:
            first, outside = _rotate(first, V[0], conditional.first.d[0])
    later = np.hstack([dense[:, :0], *whitened])
    return first, outside, later, dense @ conditional.prior.location[positions]


def _rotate(loadings: Array, V: Array, d: Array) -> tuple[Array, Array]:
    """Loadings on V's columns, and the squared norm of the rest.

    Where the data say nothing, a vague prior would magnify a loading that is only rounding.
    """
    rotated, outside = loadings @ V, np.zeros(loadings.shape[:-1])
    if not d.all():
        noise = 64 * EPS * np.abs(loadings) @ np.abs(V)
        rotated[(np.abs(rotated) < noise) & (d[..., None, :] == 0)] = 0.0
    if V.shape[-1] < V.shape[-2]:
        left = loadings - rotated @ V.mT
        outside = np.einsum("...i,...i->...", left, left)
        outside *= outside > (64 * EPS) ** 2 * np.einsum("...i,...i->...", rotated, rotated)
    return rotated, outside


def group_steps(conditional: Conditional, given: Given) -> list[tuple[Step, float]]:
    """For each grouping, the step that holds its effects, and their entry of its root."""
    found = []
    for grouping in range(len(conditional.factor.group_sizes)):
        position = conditional.factor.group_positions(grouping)[0]
        step = next(step for step in given.steps if position in step.stage.block.index)
        found.append((step, float(step.stage.root[step.stage.block.index == position][0])))
    return found


def added_variances(conditional: Conditional, given: Given) -> Array:
    """Shaped (node, grouping): the variance of a new effect."""
    ratios = [s.prior_variance[s.key] * root**2 for s, root in group_steps(conditional, given)]
    return np.column_stack(ratios) * given.noise_variance[:, None]


def project(conditional: Conditional, given: Given, loadings: Loadings) -> tuple[Array, Array]:
    """Means and variances, shaped (node, row)."""
    n, step = len(loadings), given.steps[0]
    # `onward` is shaped (key, later ξ and y, row); y counts as a column whose weight is −1.
    shifts = (step.slope[:, :, None] * step.parts.C).mT
    shifts = shifts.reshape(len(shifts) * shifts.shape[1], shifts.shape[2])
    onward = np.vstack([loadings.later.T, -loadings.constant])
    onward = onward - (shifts @ loadings.first.T).reshape(len(step.parent), -1, n)
    variance = step.variance @ (loadings.first**2).T
    if step.thin:
        variance += step.prior_variance[:, None] * loadings.outside
    for step in given.steps[1:]:
        own, onward = onward[:, : step.stage.width], onward[:, step.stage.width :]
        variance = variance[step.parent]
        if step.parts.V is not None:
            rotated, outside = _rotate(own.mT, step.parts.V, step.parts.d)
            own = rotated.mT
            if step.thin:
                variance += step.prior_variance[:, None] * outside[step.parent]
        variance += step.times_parent(step.variance[:, None], own**2)[:, 0]
        shifts = (step.slope[:, :, None] * step.of_keys(step.parts.C)).mT
        moved = step.times_parent(shifts, own)
        onward = np.subtract(step.of_keys(onward), moved, out=moved)
    mean = -onward[:, 0]
    if len(mean) < len(step.key):
        mean, variance = mean[step.key], variance[step.key]
    if loadings.noise is not None:
        variance += loadings.noise
    variance *= given.noise_variance[:, None]
    if loadings.unseen is not None:
        variance += added_variances(conditional, given) @ loadings.unseen.T
    return mean, variance
