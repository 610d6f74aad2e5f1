"""Moving draws, and what the tests find.

1. Tune a kernel on each half of the draws, and move the other half with it, again and again until
   they have all but forgotten where they began. The same reversible move, repeated, is reversible.
2. Draw the block anew given each moved point.
3. Test that no parameter has changed, nor the log density; and that the draws' own block, whitened
   given the rest, is standard normal.
"""

import zlib
from dataclasses import dataclass, field

import numpy as np

from linbayes.inference.draws import Draws
from linbayes.inference.validation.degenerate import resolved
from linbayes.inference.validation.judgement import (
    Defect,
    Judgement,
    find_defects,
    inflation_of,
    unconstrained,
    weigh,
    whitened_plan,
)
from linbayes.inference.validation.moves.changes import changes, halves, ranked_together
from linbayes.inference.validation.moves.kernel import Kernel, State
from linbayes.inference.validation.moves.movable import Movable
from linbayes.inference.validation.score_tests import one_at_a_time
from linbayes.inference.validation.scores import Scores, Subject
from linbayes.inference.validation.standard_errors import average
from linbayes.models.data.progress import tick, working
from linbayes.models.types import Array

#: Moving stops when every entry has this gain. With 0.45, the tests of 4,000 independent draws of
#: 100 parameters would catch a mean that is off by 0.2 sd just 95% of the time.
ENOUGH_GAIN = 0.7

#: Or after so many evaluations for each draw: about what NUTS takes on a posterior that is hard.
MAX_EVALUATIONS = 96

#: Fewer draws than this could tune no move, and are far too few for any verdict.
MIN_DRAWS = 16


@dataclass(frozen=True)
class MoveJudgement(Judgement):
    before: Array = field(default_factory=lambda: np.empty((0, 0, 0)))
    after: Array = field(default_factory=lambda: np.empty((0, 0, 0)))
    """The draws that were moved, and where they went, shaped (parameter, chain, draw)."""
    timidest: tuple[int, float] = (0, 0.0)
    """The parameter with the least gain, and that gain."""


def judge_by_move(
    draws: Draws, movable: Movable, level: float, max_ess: float = np.inf
) -> Judgement:
    """`max_ess` is the most that the draws can count for."""
    if defects := find_defects(draws, movable.unknowns) or unconstrained(draws, movable.unknowns):
        return Judgement(defects)
    stride = _stride(draws.series)
    shape = movable.x[:, ::stride].shape[:2]
    if (n := shape[0] * shape[1]) < MIN_DRAWS:
        return Judgement()
    w, x = (each[:, ::stride].reshape(n, -1) for each in (movable.w, movable.x))

    def as_series(rows: Array) -> Array:
        return rows.T.reshape(-1, *shape)

    rng = _generator(draws.series)
    with np.errstate(all="ignore"), working("Moving"):
        if impossible := np.count_nonzero(~np.isfinite(x).all(axis=1)):
            return Judgement((Defect("impossible", 0, int(impossible) * stride),))
        start, end = _moved(movable, x, rng)
        if impossible := np.count_nonzero(~np.isfinite(start.log_density)):
            return Judgement((Defect("impossible", 0, int(impossible) * stride),))
        redrawn = movable.block(end.x).colour(rng.standard_normal(w.shape)) if w.size else w
        before = as_series(np.column_stack([movable.parameters(w, x), start.log_density]))
        after = as_series(np.column_stack([movable.parameters(redrawn, end.x), end.log_density]))
        whitened = as_series(movable.block(x).whiten(w)) if w.size else None

    count = len(draws.series)
    subjects = [*(Subject("marginal", (j,)) for j in range(count)), Subject("density", ())]
    scores, moved = ranked_together(subjects, before, after)
    families = changes(scores, moved)
    if whitened is not None:
        given = Scores.of_each("given", np.nan_to_num(whitened, nan=np.inf))
        given = resolved(given, draws, movable.unknowns)
        singles, pairs = whitened_plan(given, scores.take(movable.hyperparameters))
        families += [*one_at_a_time(singles), *pairs]
    found = weigh(count, scores, families, level, inflation_of(draws), max_ess=max_ess)
    gains = np.square(scores.values - moved.values)[:count].mean(axis=(1, 2)) / 2
    timidest = int(gains.argmin()), float(gains.min())
    return MoveJudgement(
        **vars(found), before=before[:count], after=after[:count], timidest=timidest
    )


def _moved(movable: Movable, x: Array, rng: np.random.Generator) -> tuple[State, State]:
    starts, ends, both = [], [], halves(len(x))
    for own, other in zip(both, both[::-1], strict=True):
        kernel = Kernel.tuned(movable.log_density, x[other], rng)
        start = end = kernel.start(x[own])
        # A slow axis that is spread over many entries shows in none of them.
        axes = kernel.chart.root.stretches[-1].axes.T
        for _ in range(MAX_EVALUATIONS // kernel.steps):
            end = kernel.move(end, rng)
            tick(kernel.steps * len(end.x))
            if _have_parted(start.u, end.u) and _have_parted(start.u @ axes, end.u @ axes):
                break
        starts.append(start)
        ends.append(end)
    return State.joined(starts), State.joined(ends)


def _have_parted(start: Array, end: Array) -> bool:
    """In every column. This is the same for the moves reversed, so it favours no direction."""
    jumps = np.square(end - start).mean(axis=0)
    return bool((jumps >= ENOUGH_GAIN * (start.var(axis=0) + end.var(axis=0))).all())


def _stride(series: Array) -> int:
    """Draws are thinned as far as even the fastest parameter allows, which saves evaluations."""
    above = (series > np.median(series, axis=(1, 2), keepdims=True)).astype(float)
    return int(np.clip(average(above).time.min() / 2, 1, max(series.shape[2] // MIN_DRAWS, 1)))


def _generator(series: Array) -> np.random.Generator:
    """The same draws get the same verdict, also in other units or rounded otherwise. One seed for
    all draws would be unlucky for some models every time."""
    return np.random.default_rng(zlib.crc32(np.diff(series[0].ravel()) > 0))
