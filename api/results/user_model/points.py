"""Anybody's draws as whole points of a PyMC model, which a move needs."""

import math
from typing import TYPE_CHECKING

import numpy as np

from linbayes.inference.draws import Draws
from linbayes.inference.validation.moves.movable import Movable
from linbayes.models.data.columns import listing
from linbayes.models.types import Array, Indices
from linbayes.results.sampled.matching import Naming, check_axes
from linbayes.results.user_model.draws import Given, recomputed

if TYPE_CHECKING:
    from linbayes.analytic.gaussian.quadratic import QuadraticSolver
    from linbayes.models.pymc.reading.model import Reading
    from linbayes.models.pymc.reading.variables import Named

#: Values that differ by less than this share of their size are the same but for rounding.
ROUNDING = 1e-10

#: The model's variables are probed at these values of every unconstrained entry, times noise.
PROBES = np.array([0.0, 1.0, -0.5, 0.25])


class Points:
    """Bambi's draws hold a group's effects, τ·z, and leave out the free variable z. So a variable
    that is missing is solved for, from one that is a line in it, entry by entry."""

    def __init__(self, given: Given, reading: "Reading") -> None:
        self._given, self._reading = given, reading
        self._shape = next(iter(given.values.values())).shape[:2]
        flat = {v: x.reshape(-1, *v.shape) for v, x in given.values.items()}
        self._free = {v.name: x for v, x in flat.items() if v.free}
        self._judged = [v for v in flat if v.free]
        absent = [v for v in reading.variables if v.free and v not in flat]
        self._free |= {v.name: np.zeros((math.prod(self._shape), *v.shape)) for v in absent}
        #: The free variables that are neither in the draws nor follow from them.
        self.lacking = [v.name for v in absent if v.size]
        for each in absent:
            if each.size:
                self._solve(each, flat)

    def movable(self, solver: "QuadraticSolver | None") -> tuple[Draws, Movable, Naming]:
        from linbayes.inference.validation.moves.pymc_model import movable_model

        given, reading, judged = self._given, self._reading, self._varying()
        names = [v.labels[j] for v, at in judged.items() for j in at.tolist()]
        values = np.concatenate([given.values[v][..., at] for v, at in judged.items()], axis=-1)
        draws = Draws.of_weights(values, given.matched.divergences)
        check_axes(draws.series)
        with np.errstate(all="ignore"):
            points = self._points(self._free)
        if np.isfinite(values).all() and not np.isnan(points).any():
            self._require_inside(points)
        follows = recomputed(given, reading, self._free, [v for v in given.values if not v.hidden])
        contradicted = tuple(v.name for v, agrees in follows.items() if not agrees)
        unused, conflicts = given.matched.unused, given.matched.conflicts
        naming = Naming(names, names, [], unused, conflicts, (), contradicted)
        naming.require_all_read()
        by_chain = points.reshape(*self._shape, -1)
        return draws, movable_model(reading, solver, by_chain, judged), naming

    def _points(self, free: dict[str, Array]) -> Array:
        points = self._reading.points(free)
        assert points is not None
        return points

    @np.errstate(all="ignore")
    def _solve(self, missing: "Named", flat: "dict[Named, Array]") -> None:
        """From a deterministic that is a line in it, whatever else is lacking."""
        lines = [v for v in flat if not (v.free or v in self._judged) and v.shape == missing.shape]
        if not lines:
            return

        def at(trial: dict[str, Array]) -> "dict[Named, Array]":
            return self._reading.values(self._points(self._free | trial), lines)

        rng, name = np.random.default_rng(0), missing.name
        noise = {each: rng.normal(size=self._free[each].shape) for each in self.lacking}
        at_0, at_1, at_noise = at({}), at({name: self._free[name] + 1}), at(noise)
        for line in lines:
            slope = at_1[line] - 1.0 * at_0[line]
            misfit = np.abs(at_0[line] + slope * noise[name] - at_noise[line])
            straight = misfit <= ROUNDING * (np.abs(at_0[line]) + np.abs(slope))
            usable = np.isfinite(slope) & (slope != 0)  # a draw of τ may be NaN or 0
            if usable.any(axis=0).all() and straight[usable].all():
                self._free[name] = (flat[line] - at_0[line]) / slope
                self._judged.append(line)
                self.lacking.remove(name)
                return

    @np.errstate(all="ignore")
    def _varying(self) -> "dict[Named, Indices]":
        """The entries that the model does not fix, as it does a correlation matrix's diagonal."""
        reading, judged = self._reading, [v for v in self._given.values if v in self._judged]
        noise = np.random.default_rng(0).normal(size=reading.block_size + reading.n_others)
        probes = reading.values(PROBES[:, None] * noise, judged)
        fixed = {v: np.ptp(x, axis=0) <= ROUNDING * np.abs(x).max(0) for v, x in probes.items()}
        return {v: np.flatnonzero(~fixed[v].ravel()) for v in judged}

    def _require_inside(self, points: Array) -> None:
        if (bound := np.isinf(points)).any():
            labels = [self._reading.unconstrained_labels[j] for j in bound.any(axis=0).nonzero()[0]]
            raise ValueError(
                f"{np.count_nonzero(bound.any(axis=1)):,} draws lie exactly on a bound, so that "
                f"{listing(labels, 5)} is infinite, and they cannot be moved. Keep the draws in "
                "double precision, and do not round or clip them."
            )
