"""Any positive PyMC distribution as a hyperprior."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.utils import ParameterValueError
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from linbayes.models.priors.hyperpriors import LOG_RANGE, Flat, Hyperprior
from linbayes.models.types import Array

#: The families that a saved file can name, besides Truncated and Mixture. Each has the keywords of
#: its ``.dist()`` in the order in which PyMC stores the parameters.
FAMILIES = {
    "Beta": "alpha beta",
    "Cauchy": "alpha beta",
    "Exponential": "scale",
    "Gamma": "alpha beta",
    "Gumbel": "mu beta",
    "HalfCauchy": "beta",
    "HalfNormal": "sigma",
    "HalfStudentT": "nu sigma",
    "InverseGamma": "alpha beta",
    "Kumaraswamy": "a b",
    "Laplace": "mu b",
    "LogNormal": "mu sigma",
    "Logistic": "mu s",
    "Moyal": "mu sigma",
    "Normal": "mu sigma",
    "Pareto": "alpha m",
    "Rice": "b sigma",
    "StudentT": "nu mu sigma",
    "Triangular": "lower c upper",
    "TruncatedNormal": "mu sigma lower upper",
    "Uniform": "lower upper",
    "Wald": "mu lam alpha",
    "Weibull": "alpha beta",
}

#: Where the density ends this many nats below its peak, it may only have underflowed.
UNDERFLOW = 500.0


class PyMCHyperprior(Hyperprior):
    """PyMC states no support, so that and the density's jumps are found from its values."""

    def __init__(self, distribution: Any) -> None:
        self._distribution = distribution
        x = pt.dvector("x")
        self._graph = pm.logp(distribution, x, warn_rvs=False)
        # NumPy evaluates the graph as it stands, which spares seconds of compiling.
        with pytensor.config.change_flags(cxx="", on_unused_input="ignore"):
            self._logp = pytensor.function([x], self._graph, mode=_INTERPRET)

    def __repr__(self) -> str:
        try:
            return _describe(self.record())
        except ValueError:
            return f"{self._distribution.owner.op._print_name[0]}(…)"

    def logpdf(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            values = self._logp(np.asarray(x, dtype=float).ravel()) if np.size(x) else np.empty(0)
        return np.where(np.isnan(values), -np.inf, values).reshape(np.shape(x))

    def to_pymc(self) -> Any:
        return change_dist_size(self._distribution, ())

    def record(self) -> dict[str, Any]:
        """The distribution as plain data for `from_record`, or a ValueError."""
        return _record(self._distribution)

    @property
    def support(self) -> tuple[float, float]:
        starts, ends = self._edges
        lower = starts[0] if starts and starts[0] <= self._inside[0] else 0.0
        return lower, ends[-1] if ends and ends[-1] >= self._inside[-1] else math.inf

    @cached_property
    def knots(self) -> tuple[float, ...]:
        t, step = np.log(self._landmarks), 1e-6
        around = self.logpdf(np.exp(t[:, None] + step * np.arange(-4, 5)))
        with np.errstate(invalid="ignore"):
            bends = np.abs(np.diff(around, 2))
            noise = 1e-12 * (1 + np.abs(around[:, 4]))
            sharp = bends[:, 3] > 10 * (bends[:, 0] + bends[:, -1]) + noise
        edges = [math.log(edge) for side in self._edges for edge in side]
        return tuple(sorted({*edges, *map(math.log, self._landmarks[sharp])}))

    @cached_property
    def _landmarks(self) -> Array:
        """The positive numbers that the density mentions. A jump or a bend lies at one of them."""
        graph = pytensor.graph.rewrite_graph(self._graph, include=(), custom_rewrite=_FOLD)
        constants = [each.data for each in ancestors([graph]) if isinstance(each, Constant)]
        numbers = [np.ravel(c) for c in constants if np.asarray(c).dtype.kind in "iuf"]
        values = np.abs(np.unique(np.concatenate([[1.0], *numbers])))
        return np.unique(values[(values > 1e-100) & (values < 1e100)])

    @cached_property
    def probes(self) -> Array:
        marks = self._landmarks
        grid = np.exp(np.arange(-LOG_RANGE, LOG_RANGE, 0.25))
        return np.unique(np.concatenate([grid, marks, (marks[1:] + marks[:-1]) / 2]))

    @cached_property
    def _inside(self) -> Array:
        return self.probes[self.logpdf(self.probes) > -np.inf]

    @cached_property
    def _edges(self) -> tuple[list[float], list[float]]:
        """Where the stretches of positive density start, and where they end."""
        x = self.probes
        values = self.logpdf(x)
        positive = values > -np.inf
        at = np.flatnonzero(positive[1:] != positive[:-1])
        rising = positive[at + 1]
        inner, outer = x[at + rising], x[at + ~rising]
        for _ in range(12 if len(at) else 0):
            line = np.linspace(inner, outer, 33, axis=1)
            last = (self.logpdf(line) > -np.inf).argmin(axis=1) - 1
            inner, outer = line[np.arange(len(at)), last], line[np.arange(len(at)), last + 1]
        edges = np.where(np.isin(outer, self._landmarks), outer, inner)
        real = np.isin(edges, self._landmarks)
        real |= self.logpdf(inner) + np.log(inner) > (values + np.log(x)).max() - UNDERFLOW
        return edges[real & rising].tolist(), edges[real & ~rising].tolist()


_INTERPRET = pytensor.compile.mode.Mode(linker="py", optimizer=None)
_FOLD = pytensor.tensor.rewriting.basic.topo_unconditional_constant_folding


def from_pymc(rv: Any, argument: str) -> Hyperprior:
    """The hyperprior for ``argument=rv``, or an error that says why it cannot be one."""
    require_distribution(rv, argument)
    if rv.ndim:
        raise ValueError(
            f"{argument} needs a scalar distribution. Give it one value per parameter."
        )
    if not rv.dtype.startswith("float"):
        raise ValueError(f"{argument} needs a continuous distribution, and this one is discrete.")
    if isinstance(rv.owner.op, pm.HalfFlat):
        return Flat()
    for part in _parts(rv):
        if any(kind in type(part.owner.op).__name__ for kind in ("Censored", "Hurdle", "Dirac")):
            raise ValueError(
                f"{argument} needs a density, and this distribution has a point mass. For bounds, "
                "use pm.Truncated.dist; for a known value, give a number."
            )
        if any(map(is_random, ancestors(_parameters(part)))):
            raise ValueError(
                f"The distribution of {argument} has a random parameter. Give numbers, or add that "
                "level to the model from to_pymc()."
            )
    try:
        hyperprior = PyMCHyperprior(rv)
        negative = hyperprior.logpdf(-hyperprior.probes) > -np.inf
    except (ParameterValueError, NotImplementedError) as error:
        raise ValueError(f"PyMC cannot evaluate the density of {argument}: {error}") from error
    if negative.any():
        raise ValueError(
            f"{argument} is a scale, but {hyperprior!r} has mass on negative values. Use a "
            "positive distribution, or cut this one with pm.Truncated.dist(..., lower=0)."
        )
    if not len(hyperprior._inside):
        raise ValueError(f"{hyperprior!r}, for {argument}, has no density on the positive numbers.")
    return hyperprior


def from_record(record: dict[str, Any]) -> Hyperprior:
    """The hyperprior that `record` wrote. Nothing in it is run as code."""
    try:
        return from_pymc(_rebuild(record), "the saved hyperprior")
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise ValueError(f"The saved hyperprior is damaged: {error}") from error


def require_distribution(given: Any, what: str) -> None:
    if not is_random(given):
        raise TypeError(
            f"{what} must be a PyMC distribution from .dist(), such as pm.Weibull.dist(2, 1), not "
            f"{given!r}. Wrap an expression in pm.CustomDist.dist."
        )


def is_random(variable: Any) -> bool:
    op = getattr(getattr(variable, "owner", None), "op", None)
    return isinstance(op, RandomVariable | SymbolicRandomVariable)


def _is_mixture(rv: Any) -> bool:
    return isinstance(rv.owner.op, pm.Mixture)


def _parts(rv: Any) -> list[Any]:
    """A distribution and all its components."""
    components = rv.owner.inputs[2:] if _is_mixture(rv) else []
    return [rv, *(part for component in components for part in _parts(component))]


def _parameters(rv: Any) -> list[Any]:
    if _is_mixture(rv):
        return [rv.owner.inputs[1]]
    return [each for each in rv.owner.inputs if isinstance(each.type, pt.TensorType)]


def _numbers(names: str, variables: Any) -> dict[str, Any]:
    """The last of `variables` by name. An infinite bound is left out, as JSON has no infinity."""
    keywords = names.split()
    values = (np.squeeze(each.eval(mode=_INTERPRET)) for each in variables[-len(keywords) :])
    pairs = zip(keywords, values, strict=True)
    return {
        name: value.astype(float).tolist() for name, value in pairs if not np.isinf(value).all()
    }


def _record(rv: Any) -> dict[str, Any]:
    node, op = rv.owner, rv.owner.op
    if _is_mixture(rv):
        parts = [_record(component) for component in node.inputs[2:]]
        return {"family": "Mixture", "parameters": _numbers("w", node.inputs[:2]), "of": parts}
    if isinstance(op, pm.Truncated):
        base = op.base_rv_op.make_node(*node.inputs[:-2]).default_output()
        bounds = _numbers("lower upper", node.inputs)
        return {"family": "Truncated", "parameters": bounds, "of": [_record(base)]}
    for family, names in FAMILIES.items():
        if isinstance(op, getattr(pm, family)):
            stored = list(op.dist_params(node))
            if family == "Gamma":  # stored by its scale, and given by its rate
                stored[-1] = 1 / stored[-1]
            return {"family": family, "parameters": _numbers(names, stored)}
    family = type(op).__name__.removesuffix("RV")
    raise ValueError(
        f"A hyperprior of PyMC's {family} cannot be written as data. These can, also "
        f"truncated or mixed: {', '.join(FAMILIES)}."
    )


def _rebuild(record: dict[str, Any]) -> Any:
    family, parts = record["family"], [_rebuild(part) for part in record.get("of", ())]
    keywords = {**FAMILIES, "Mixture": "w", "Truncated": "lower upper"}.get(family, "").split()
    if not keywords or not set(record["parameters"]) <= set(keywords):
        raise ValueError(f"it names an unknown family or parameter in {family!r}")
    given = {name: np.array(value, dtype=float) for name, value in record["parameters"].items()}
    if family == "Mixture":
        return pm.Mixture.dist(given["w"], parts if len(parts) > 1 else parts[0])
    return getattr(pm, family).dist(*parts[: family == "Truncated"], **given)


def _describe(record: dict[str, Any]) -> str:
    style: Any = {"formatter": {"all": "{:.6g}".format}, "separator": ", "}
    numbers = (
        f"{k}={np.array2string(np.array(v), **style)}" for k, v in record["parameters"].items()
    )
    return f"{record['family']}({', '.join([*map(_describe, record.get('of', ())), *numbers])})"
