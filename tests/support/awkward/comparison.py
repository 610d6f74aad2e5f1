"""The true error of a posterior, as far as the oracle can tell it."""

from dataclasses import dataclass

import numpy as np

from awkward.borrowed import borrowed
from awkward.oracle import PROBABILITIES, DenseModel, cached_answer, wider_for

#: The multiples of `.error` that a true error is held against.
MULTIPLES = 1, 3

#: The oracle stops at its first answer from this many nodes, whether or not that settles it.
MAX_NODES = 2**17

#: No importance sample of that size can judge an `.error` below this.
BEYOND_SAMPLING = 1e-4


@dataclass(frozen=True)
class Comparison:
    claimed: float
    """`.error`."""
    error: float
    """The greatest gap to the oracle, over the log evidence, the means and the sds."""
    least: float
    most: float
    """What the true error can be, given the oracle's own."""
    worst: str
    """Where the gap is most surely large."""

    def within(self, multiple):
        """Whether the true error is within that multiple of `.error`; None if that is unsettled."""
        if self.least <= multiple * self.claimed < self.most:
            return None
        return bool(self.most <= multiple * self.claimed)


def by_name(dataset):
    """The values of a posterior's dataset, under the labels of its summary."""
    found = {}
    for name, values in dataset.items():
        if dims := [dim for dim in values.dims if dim != "quantile"]:
            labels = (f"{name}[{label}]" for label in values[dims[0]].values)
            found |= dict(zip(labels, values.transpose(*dims, ...).values, strict=True))
        else:
            found[name] = values.values[()]
    return found


def oracle_for(problem, posterior, cache=None, max_nodes=MAX_NODES, multiples=MULTIPLES):
    """An answer under the posterior's priors, which is fine enough to judge it if one can be.

    The oracle's margins fail too now and then, so it convicts only with its finest answer.
    """

    def enough(answer):
        comparison = compare(posterior, answer)
        verdicts = [comparison.within(multiple) for multiple in multiples]
        return all(verdicts) or answer.nodes >= max_nodes

    model = DenseModel(problem, borrowed(posterior.model, problem))
    many_digits = posterior.error < BEYOND_SAMPLING
    if many_digits and max_nodes < MAX_NODES:  # a lattice in three dimensions takes that many
        found = cached_answer(model, enough, cache)
        if compare(posterior, found).within(1) is not False:
            return found
        max_nodes = MAX_NODES
    return cached_answer(model, enough, cache, many_digits)


def compare(posterior, answer):
    """An sd that one side alone finds infinite is an infinite error."""
    means, sds = by_name(posterior.mean), by_name(posterior.sd)
    assert set(means) == set(answer.names)
    evidence = np.nan if np.isnan(answer.moments[0]) else posterior.log_evidence
    own = np.array([evidence, *(each[name] for each in (means, sds) for name in answer.names)])
    labels = ["log evidence", *(f"{k} of {name}" for k in ("mean", "sd") for name in answer.names)]
    known = np.isfinite(answer.moments)
    gaps, margins = np.zeros((2, len(own)))
    gaps[known] = np.abs(own[known] - answer.moments[known]) / answer.units[known]
    margins[known] = answer.margins[known] / answer.units[known]
    gaps[np.isnan(gaps) | (np.isinf(answer.moments) & ~np.isinf(own))] = np.inf
    sure = gaps - margins * wider_for(known.sum())
    j = np.argmax(sure)
    worst = f"{labels[j]} is {own[j]:.6g}, for {answer.moments[j]:.6g} ± {answer.margins[j]:.1g}"
    least, most = max(sure[j], 0.0), np.max(gaps + margins)
    return Comparison(posterior.error, float(gaps.max()), float(least), float(most), worst)


def quantile_errors(posterior, answer):
    """The greatest gap, and the least that the true error can be, for each of two kinds.

    A weight's counts in its sd. A hyperparameter's is that of the probability below the quantile.
    """
    own = by_name(posterior.quantile(PROBABILITIES))
    pairs = {"weights": [(0.0, 0.0)], "hyperparameters": [(0.0, 0.0)]}
    for j, name in enumerate(answer.names):
        if not name.startswith("w["):
            below, margins = answer.probability_below(name, own[name])
            pairs["hyperparameters"] += zip(np.abs(below - PROBABILITIES), margins, strict=True)
        elif not np.isnan(answer.quantiles[0, j]):
            gaps, margins = (
                np.abs(own[name] - answer.quantiles[:, j]),
                answer.quantile_margins[:, j],
            )
            pairs["weights"] += zip(gaps / answer.sds[j], margins / answer.sds[j], strict=True)
    found = {}
    for kind, each in pairs.items():
        gaps, margins = np.transpose(each)
        found[kind] = float(gaps.max()), float(np.max(gaps - margins))
    return found
