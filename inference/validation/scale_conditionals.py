"""Each scale given everything else, which is known even where the posterior is not.

These are a Gibbs sampler's full conditionals. They have one dimension each, so quadrature gives
their CDFs, and a draw's CDF is uniform if the sampler is right. They are read from the statistics
and the prior alone, and owe nothing to the closed form.

Given many weights that the data says little of, their scale is all but fixed, and a test of it is
blunt. So a shared scale is also tested given its weights in units of itself. Each of the two forms
is sharp where the other is blunt (Yu and Meng 2011, "To center or not to center").
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import exprel, ndtri

from linbayes.analytic.rules.rule import MAX_SCORE
from linbayes.inference.density import about_origin
from linbayes.inference.draws import Draws
from linbayes.inference.validation.scores import Scores, Subject
from linbayes.models.priors.hyperparameters import Hyperparameter
from linbayes.models.priors.hyperpriors import LOG_RANGE
from linbayes.models.priors.terms import ScaledTerm
from linbayes.models.problem import Problem
from linbayes.models.types import Array, Indices

#: A cell is halved while its share of the mass, times its squared bend, exceeds this. The scores
#: are then right to about 0.002, far below any Monte Carlo error.
TOLERANCE = 0.003

#: Halving this often takes any cell down to the spacing of floats.
MAX_ROUNDS = 60

#: Log densities are held within this of the draw's own, beyond which every score is saturated.
REACH = 200.0

#: A jump in a hyperprior is enclosed in a cell that reaches this far to either side.
JUMP = 1e-10

#: Draws are integrated this many at a time, so that their cells stay in the processor's cache.
BATCH = 512

#: For some draws, the change in a log density when the log of their scale moves by a step.
type Change = Callable[[Indices, Array], Array]


class ScaleConditionals:
    """Of draws that hold every weight and every scale."""

    @np.errstate(all="ignore")
    def __init__(self, problem: Problem, draws: Draws) -> None:
        self._problem, self._shape, self._t = problem, draws.weights.shape[:2], draws.theta(problem)
        self._terms = [term for term in problem.terms if isinstance(term, ScaledTerm)]
        if not self.accepts(problem):
            raise ValueError(
                "This model has too many hyperparameters for an exact posterior, and some are no "
                "plain scales, so its draws cannot be judged. Check the sampler with lb.calibrate, "
                "or validate a smaller model."
            )
        self._scales = problem.hyperparameters
        u = problem.from_weights(draws.weights.reshape(len(self._t), -1))
        self._xi = [t.root.whiten((u - problem.location)[:, t.index]) for t in self._terms]
        self._u, self._origin = about_origin(problem, u)
        self._rss, self._half_gradient = problem.statistics.residual_squares(self._u, self._origin)

    @staticmethod
    def accepts(problem: Problem) -> bool:
        plain = all(isinstance(term, ScaledTerm) for term in problem.terms)
        return plain and problem.noise.one_variance

    def scores(self) -> Scores:
        """One for each scale in order, and then one more for each scale that weights share."""
        first = self._problem.statistics.n_coef
        subjects = [Subject("centred", (first + k,)) for k in range(len(self._scales))]
        values = [self._centred(k, self._t) for k in range(len(subjects))]
        for k, (b, part) in enumerate(self._parts()):
            if self._xi[b][:, part].shape[1] > 1:
                subjects.append(Subject("non-centred", (first + k,)))
                values.append(self._non_centred(k, b))
        return Scores(subjects, np.reshape(values, (-1, *self._shape)))

    def with_scale(self, k: int, log_scale: Array) -> Array:
        """The scores that scale k would have, if its draws were these."""
        t = self._t.copy()
        t[:, k] = log_scale.ravel()
        return self._centred(k, t).reshape(self._shape)

    @np.errstate(all="ignore")
    def _centred(self, k: int, t: Array) -> Array:
        """Scale k given the weights and the other scales.

        If it sets the sd exp(e·t) of n Gaussians, whose squares in that unit sum to S, then

            log p(t + d) − log p(t) = the hyperprior's change − n·e·d − S·(exp(−2·e·d) − 1) / 2.
        """
        terms, parts = self._terms, list(self._parts())
        noise = self._problem.log_sigma(t)

        def squares(b: int, part: slice, own: Array | float) -> Array:
            log_sd = terms[b].exponent * own + noise * terms[b].times_sigma
            return _squared_norms(self._xi[b][:, part] * np.exp(-log_sd)[:, None])

        if k < len(parts):
            b, part = parts[k]
            n, e = float(self._xi[b][:, part].shape[1]), terms[b].exponent
            S = squares(b, part, t[:, k])
        else:  # σ, which sets the residuals' sd, and that of each term that is a multiple of it
            n, e = self._problem.statistics.n, 1.0
            S = self._rss * np.exp(-2 * noise)
            scaled = [(b, part, t[:, j]) for j, (b, part) in enumerate(parts)]
            fixed = [(b, slice(None), 0 * noise) for b, each in enumerate(terms) if not each.scales]
            for b, part, own in scaled + fixed:
                if terms[b].times_sigma and not terms[b].flat:
                    n, S = n + self._xi[b][:, part].shape[1], S + squares(b, part, own)

        def change(i: Indices, d: Array) -> Array:
            return np.asarray(-n * e * d - S[i] * np.expm1(-2 * e * d) / 2)

        width = np.full(len(t), 1 / (e * math.sqrt(2 * n)))
        return normal_scores(self._scales[k], t[:, k], change, np.log(S / n) / (2 * e), width)

    @np.errstate(all="ignore")
    def _non_centred(self, k: int, b: int) -> Array:
        """Scale k given the other scales, the other weights, and term b in units of the scale.

        A step d stretches the term's fitted values A by 1 + s, with s = exp(e·d) − 1. With the
        residuals r, the log likelihood changes by (s·rᵀA − s²·AᵀA / 2) / σ².
        """
        term, precision = self._terms[b], np.exp(-2 * self._problem.log_sigma(self._t))
        e, index, without = term.exponent, term.index, self._u.copy()
        own = term.root.colour(self._xi[b])
        without[:, index] -= own
        # Half the gradient of the residual squares is −Xᵀr, and it is linear in the weights.
        slope = -precision * np.vecdot(own, self._half_gradient[:, index])
        gradient_without = self._problem.statistics.residual_squares(without, self._origin)[1]
        curvature = precision * np.vecdot(
            own, (self._half_gradient - gradient_without)[:, index]
        ).clip(0)

        def change(i: Indices, d: Array) -> Array:
            s = np.expm1(e * d)
            return np.asarray(s * (slope[i] - s * curvature[i] / 2))

        peak, width = np.log1p(slope / curvature) / e, 1 / (e * np.sqrt(1 + curvature))
        return normal_scores(self._scales[k], self._t[:, k], change, peak, width)

    def _parts(self) -> Iterator[tuple[int, slice]]:
        """For each scale but σ, its term and its weights within that."""
        for b, term in enumerate(self._terms):
            count = len(term.scales)
            yield from ((b, slice(j, j + 1) if count > 1 else slice(None)) for j in range(count))


def _squared_norms(rows: Array) -> Array:
    return np.asarray(np.vecdot(rows, rows))


@np.errstate(all="ignore")
def normal_scores(
    scale: Hyperparameter, t: Array, change: Change, peak: Array, width: Array
) -> Array:
    """Φ⁻¹ of each draw's CDF, under the density that is the hyperprior's times exp(`change`).

    That factor peaks at the step `peak`, and varies over steps of about `width`.
    """
    lower, upper = scale.support.ends
    t = t.clip(lower + 2 * JUMP, upper - 2 * JUMP)
    at_draw = scale.log_density(t)

    def log_density(i: Indices, d: Array) -> Array:
        values = scale.log_density(t[i] + d) - at_draw[i] + change(i, d)
        return np.asarray(np.fmax(values, -REACH).clip(max=REACH))

    features = [at + spread * step for at, spread in scale.modes for step in (-6, -2, 2, 6)]
    features += [knot + side for knot in scale.knots for side in (-JUMP, JUMP)]
    width = np.fmax(width, JUMP)
    outward = np.geomspace(width, LOG_RANGE, 2 + int(math.log(LOG_RANGE / width.min(), 4))).T
    steps = np.column_stack([0 * t, peak, outward, -outward, np.array(features) - t[:, None]])
    breaks = np.sort(np.nan_to_num(steps).clip(-2 * LOG_RANGE, 2 * LOG_RANGE), axis=1)
    batches = np.array_split(np.arange(len(t)), math.ceil(len(t) / BATCH))
    below, above = np.vstack([_masses(log_density, i, breaks[i]) for i in batches]).T
    scores = np.copysign(ndtri(np.minimum(below, above) / (below + above)), below - above)
    # A draw that the hyperprior rules out, or whose density overflows, is as far out as can be.
    possible = np.isfinite(at_draw + change(np.arange(len(t)), 0 * t))
    return np.where(possible, scores, MAX_SCORE).clip(-MAX_SCORE, MAX_SCORE)


def _masses(log_density: Change, draws: Indices, breaks: Array) -> Array:
    """For each draw, the integrals of the density over the negative and the positive steps."""
    count, cells = len(draws), breaks.shape[1] - 1
    values = log_density(np.repeat(draws, cells + 1), breaks.ravel()).reshape(breaks.shape)
    a, b, fa, fb = (x[:, ends].ravel() for x in (breaks, values) for ends in np.s_[:-1, 1:])
    side = 2 * np.repeat(np.arange(count), cells) + (b > 0)
    total = np.zeros(2 * count)
    for remaining in reversed(range(MAX_ROUNDS)):
        middle = (a + b) / 2
        fm = log_density(draws[side // 2], middle)
        bend = (fm - (fa + fb) / 2).clip(-1, 1)
        mass = (b - a) / 2 * (_mean_density(fa, fm, bend) + _mean_density(fm, fb, bend))
        estimate = total + np.bincount(side, mass, len(total))
        most = (b - a) * np.exp(np.maximum(np.maximum(fa, fb), fm))
        rough = (most * bend**2 > TOLERANCE * estimate[side]) & (remaining > 0)
        total += np.bincount(side, mass * ~rough, len(total))
        if not rough.any():
            break
        halves = (a, middle), (middle, b), (fa, fm), (fm, fb)
        a, b, fa, fb = (np.append(left[rough], right[rough]) for left, right in halves)
        side = np.tile(side[rough], 2)
    return total.reshape(count, 2)


def _mean_density(fa: Array, fb: Array, bend: Array) -> Array:
    """The mean of exp((1 − u)·fa + u·fb + bend·u·(1 − u)) over 0 < u < 1.

    It is exact for a straight log density. Under that, u·(1 − u) has the mean 1/6 if it is level
    and 1/rise if it is steep, and the hypotenuse joins the two.
    """
    rise = np.abs(fb - fa)
    return np.asarray(np.exp(np.maximum(fa, fb) + bend / np.sqrt(36 + rise**2)) * exprel(-rise))
