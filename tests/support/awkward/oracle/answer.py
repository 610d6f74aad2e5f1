"""The oracle's answer, as exact as it is asked to be."""

from dataclasses import asdict, dataclass, replace
from itertools import count, pairwise

import numpy as np
from scipy import special

from awkward.oracle.integrals import REPLICATES, Integrand, moments
from awkward.oracle.model import Nodes

#: Of the weights' quantiles. They are found for the first few weights and the last, an effect.
PROBABILITIES = np.array([0.05, 0.5, 0.95])
QUANTILE_WEIGHTS = 4

#: Of the table of each hyperparameter's quantiles.
LEVELS = np.linspace(0, 1, 201)[1:-1]

#: A margin is this many standard errors. Student's t with 7 degrees of freedom passes it 2% of the
#: time.
MARGIN = 3

#: The first sample's points in each replicate.
FIRST_SIZE = 1024

#: The first lattice's step, in sds, and the ratio of each step to the next.
FIRST_STEP, STEP_RATIO = 1.0, 1.3

#: Lattices serve up to this many hyperparameters, and one more if many digits are asked for.
LATTICE_DIMENSIONS = 2


@dataclass(frozen=True)
class Answer:
    """Each margin bounds the oracle's own error, in the units of its value."""

    names: np.ndarray
    moments: np.ndarray
    """The log evidence, the means and the sds. NaN is not known, and an sd may be infinite."""
    margins: np.ndarray
    least_units: np.ndarray
    nodes: int
    """How many it took."""
    quantiles: np.ndarray | None = None
    """Shaped (`PROBABILITIES`, weight), with NaN for the weights that were left out."""
    quantile_margins: np.ndarray | None = None
    tables: np.ndarray | None = None
    """The hyperparameters' quantiles, shaped (replicate, hyperparameter, `LEVELS`)."""

    @property
    def means(self):
        return np.split(self.moments[1:], 2)[0]

    @property
    def sds(self):
        return np.split(self.moments[1:], 2)[1]

    @property
    def units(self):
        """What the error of each of `moments` counts in."""
        units = np.maximum(self.sds, self.least_units)
        return np.concatenate([[1], units, units])

    def probability_below(self, name, values):
        """For a hyperparameter: the probabilities, and their margins."""
        tables = self.tables[:, list(self.names).index(name) - self.quantiles.shape[1]]
        each = np.array([np.interp(values, table, LEVELS) for table in tables])
        return each.mean(axis=0), _margin(each)


def answer(model, enough, many_digits=False, seed=0):
    """The first of ever finer answers that is `enough`, which sees no quantiles."""
    rng = np.random.default_rng(seed)
    if not model.hyperparameters:
        return _at_one_node(model, rng)
    integrand = Integrand(model, rng)
    rounding = _rounding(model, integrand.typical(32), rng)
    samples = integrand.samples(FIRST_SIZE)
    on_lattice = _on_lattice(model, many_digits)
    rules = _lattices(integrand, samples) if on_lattice else _sampled(samples)
    for nodes, spread, replicates in rules:
        found = _answer(model, nodes, spread(moments), rounding, integrand.finite)
        if on_lattice:  # two lattices may agree on one value by chance
            found = replace(found, margins=np.nanmax(found.margins / found.units) * found.units)
        if enough(found):
            return _with_quantiles(found, nodes, spread, replicates)


def cached_answer(model, enough, folder, many_digits=False):
    """`answer`, or the one in `folder` if that is `enough`. With no folder, nothing is kept."""
    if folder is None:
        return answer(model, enough, many_digits)
    rule = "lattice" if _on_lattice(model, many_digits) else "sample"
    path = folder / f"{model.problem.seed}-{model.key}-{rule}.npz"
    if path.exists():
        with np.load(path) as saved:
            found = Answer(**saved)
        if enough(found) or not model.hyperparameters:
            return found
    found = answer(model, enough, many_digits)
    np.savez(path, **asdict(found))
    return found


def _on_lattice(model, many_digits):
    return len(model.hyperparameters) <= LATTICE_DIMENSIONS + many_digits


def _sampled(samples):
    """Each rule is its nodes, the margin of any function of them, and a sample's replicates."""
    for replicates in samples:
        nodes = Nodes.joined(replicates)
        nodes = replace(nodes, log_density=nodes.log_density - np.log(REPLICATES))
        yield nodes, lambda f, own=replicates: _margin([f(n) for n in own]), replicates


def _lattices(integrand, samples):
    """The margin is the gap to the lattice before, whose error is far the larger."""
    replicates = next(samples)
    lattices = (integrand.lattice(FIRST_STEP / STEP_RATIO**i) for i in count())
    for pair in pairwise(lattices):
        yield pair[1], lambda f, own=pair: np.abs(f(own[1]) - f(own[0])), replicates


def _at_one_node(model, rng):
    t = np.empty((1, 0))
    nodes = model(t)
    found = _answer(model, nodes, 0.0, _rounding(model, t.repeat(8, 0), rng), True)
    return _with_quantiles(found, nodes, lambda f: 0 * f(nodes), [nodes] * 2)


def _answer(model, nodes, margins, rounding, finite):
    values = moments(nodes)
    means, sds = np.split(values[1:], 2)
    known = [np.where(model.proper, values[:1], np.nan), np.where(finite, means, np.nan)]
    values = np.concatenate([*known, np.where(finite, sds, np.inf)])
    margins = margins + MARGIN * rounding * np.concatenate([[1], sds, sds])
    return Answer(np.array(model.names), values, margins, model.least_units, len(nodes.means))


def _margin(replicates):
    return MARGIN * np.std(replicates, axis=0, ddof=1) / np.sqrt(len(replicates))


def wider_for(count):
    """The factor on margins at which any of `count` values passes its own 1% of the time."""
    return -special.stdtrit(REPLICATES - 1, 0.01 / 2 / count) / MARGIN


def _rounding(model, t, rng):
    """The typical change, in the log density or in sds, when the inputs move by their rounding."""
    nodes, moved = model(t), model(t, rng)
    weights = slice(len(model.priors.weights))
    sds, moved_sds = (np.sqrt(each.variances[:, weights]) for each in (nodes, moved))
    changes = np.abs(nodes.means - moved.means)[:, weights] + np.abs(sds - moved_sds)
    # No node can hold its own values more closely than float64 does.
    changes += np.spacing(np.abs(nodes.means[:, weights]))
    in_density = np.abs(nodes.log_density - moved.log_density) + np.spacing(abs(nodes.log_density))
    return np.median(in_density + (changes / sds).max(axis=1))


def _with_quantiles(found, nodes, spread, replicates):
    n_weights = np.char.startswith(found.names, "w[").sum()
    chosen = sorted({*range(min(QUANTILE_WEIGHTS, n_weights)), n_weights - 1})
    quantiles, margins = np.full((2, len(PROBABILITIES), n_weights), np.nan)
    for j in chosen:
        quantiles[:, j], densities = _quantiles(nodes, j)
        margins[:, j] = spread(lambda own, j=j: _cdf(own, j, quantiles[:, j])[0]) / densities
    tables = np.array([_table(each, n_weights) for each in replicates])
    return replace(found, quantiles=quantiles, quantile_margins=margins, tables=tables)


def _cdf(nodes, j, values):
    """With the density."""
    shares, sds = special.softmax(nodes.log_density), np.sqrt(nodes.variances[:, j]).clip(1e-150)
    z = ((values[:, None] - nodes.means[:, j]) / sds).clip(-37, 37)
    return special.ndtr(z) @ shares, np.exp(-z * z / 2) @ (shares / sds) / np.sqrt(2 * np.pi)


def _quantiles(nodes, j):
    """And the densities there. Newton's method, or bisection where that leaves the bracket."""
    shares = special.softmax(nodes.log_density)
    own = nodes.means[:, j, None] + np.outer(
        np.sqrt(nodes.variances[:, j]), special.ndtri(PROBABILITIES)
    )
    lower, values, upper = own.min(axis=0), shares @ own, own.max(axis=0)
    for _ in range(200):
        below, densities = _cdf(nodes, j, values)
        lower = np.where(below < PROBABILITIES, values, lower)
        upper = np.where(below > PROBABILITIES, values, upper)
        moved = values + (PROBABILITIES - below) / densities
        if np.abs(below - PROBABILITIES).max() < 1e-7:  # so the last step leaves its square
            return moved, densities
        values = np.where((lower <= moved) & (moved <= upper), moved, (lower + upper) / 2)
    return np.full((2, len(PROBABILITIES)), np.nan)


def _table(nodes, n_weights):
    shares, rows = special.softmax(nodes.log_density), []
    for values in nodes.means[:, n_weights:].T:
        order = np.argsort(values)
        rows.append(np.interp(LEVELS, shares[order].cumsum() - shares[order] / 2, values[order]))
    return np.reshape(rows, (-1, len(LEVELS)))
