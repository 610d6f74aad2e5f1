"""Whether a scale fails because the sampler means something else by its name."""

from collections.abc import Callable

import numpy as np

from linbayes.analytic.exact import Integrated
from linbayes.inference.draws import Draws
from linbayes.inference.validation.judgement import Judgement, decide
from linbayes.inference.validation.moves.movable import Movable
from linbayes.inference.validation.moves.regression import MovableRegression
from linbayes.inference.validation.scores import Scores
from linbayes.models.types import Array

MEANINGS = {
    "sigma": "the sd of the noise",
    "alpha": "the prior sd of the weights",
    "tau": "the sd of a grouping's effects",
    "g": "the g of the g-prior",
}

#: What else a variable may hold, and the log of the scale in that case.
READINGS: dict[str, Callable[[Array], Array]] = {
    "the precision of ": lambda values: -np.log(values) / 2,
    "the variance of ": lambda values: np.log(values) / 2,
    "the log of ": lambda values: values,
    "": np.log,
}

#: A sampler's bug seldom moves a mean by this many sds, and another quantity mostly does.
GROSS_SHIFT = 1.0

#: A reading fits unless the tests of that one scale reject it at this level.
LEVEL = 1e-3

#: With no exact posterior, a reading is tried on about this many draws.
TRIED = 200

#: Right draws that are shifted by an sd lose about half a nat, or more; those that are too narrow
#: lose less than this.
MIN_LOSS = 0.25


def name_clash(draws: Draws, truth: Integrated | Movable, judgement: Judgement) -> list[str]:
    """A sentence on the scale that fails worst, if it fits as something else or is far off."""
    if not isinstance(truth, Integrated | MovableRegression):
        return []
    first = len(draws.weight_index)
    errors = [(np.inf, d.parameter) for d in judgement.defects if d.kind == "outside"]
    errors += [
        (abs(f.size) * (f.kind == "mean"), f.subjects[0].parameters[0])
        for f in judgement.findings
        if f.kind != "product" and f.subjects[0].view == "marginal"
    ]
    if not (errors := [(size, row) for size, row in errors if row >= first]):
        return []
    size, row = max(errors)
    scales = (truth.problem if isinstance(truth, Integrated) else truth.unknowns).hyperparameters
    own = int(draws.scale_index[row - first])
    if (name := scales[own].name) not in MEANINGS or not scales[own].is_scale:
        return []
    meaning = f"here {name} is {MEANINGS[name]}"
    advice = "Map it or convert it with names=, or ignore it with None there."
    others = [k for k, s in enumerate(scales) if s.label is None or s.name == "tau"]

    def fits(k: int, t: Array) -> bool:
        """Whether these logs could be draws of scale k."""
        if isinstance(truth, Integrated):
            return _fits_marginal(truth, k, t)
        return _fits_density(truth, draws, k, t)

    for k in dict.fromkeys([own, *others]):
        for reading, to_log in READINGS.items():
            with np.errstate(all="ignore"):
                t = to_log(draws.series[row])
            if (reading or k != own) and np.isfinite(t).all() and fits(k, t):
                return [
                    f"The names may clash: {meaning}, and your {scales[own]} would fit as "
                    f"{reading}{scales[k]}. {advice}"
                ]
    if size < GROSS_SHIFT:
        return []
    return [f"The names may clash: {meaning}. Is yours a precision, or something else? {advice}"]


def _fits_marginal(exact: Integrated, k: int, t: Array) -> bool:
    values = exact.rule.marginal(k).score(t.ravel()).reshape(t.shape)
    judgement = decide(1, Scores.of_each("marginal", values[None]), [], LEVEL)
    return judgement.sharp and not judgement.failed


@np.errstate(all="ignore")
def _fits_density(movable: MovableRegression, draws: Draws, k: int, t: Array) -> bool:
    """Right draws lose density if they are shifted by an sd. These must, and scale k's own not."""
    step = max(t.size // TRIED, 1)
    theta = np.nan_to_num(draws.theta(movable.unknowns)[::step], posinf=0.0, neginf=0.0)

    def at_peak(logs: Array) -> bool:
        trials = np.tile(theta, (3, 1))
        trials[:, k] = (logs + logs.std() * np.array([[0], [-1], [1]])).ravel()
        own, *shifted = movable.density(trials).reshape(3, -1).mean(axis=1)
        return bool(own > max(shifted) + MIN_LOSS)

    return at_peak(t.ravel()[::step]) and not at_peak(theta[:, k])
