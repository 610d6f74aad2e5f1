"""The weights as one PyMC variable: u = location + Λ(θ)·ξ for each term, with ξ as `among` says.

`w` is a free variable under every prior, so that PyMC can predict from anybody's draws of it.
Making it easy to sample is left to its transform.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import rv_size_is_none
from pymc.logprob.transforms import Transform
from pytensor.compile import SharedVariable
from pytensor.tensor import TensorVariable as Tensor

from linbayes.models.priors.terms import Term
from linbayes.models.problem import Problem
from linbayes.models.pymc.among import SymbolicAmong
from linbayes.models.pymc.elimination import EliminationStage, levels
from linbayes.models.pymc.terms import SymbolicRoot, symbolic
from linbayes.models.pymc.transform import StageMap, stage_map
from linbayes.models.types import LOG_2PI, Indices


def departure(problem: Problem, w: Tensor) -> Tensor:
    """v = u − location, from all the weights or from the fixed ones."""
    (size,) = w.type.shape
    if problem.centre is not None and problem.statistics.n_fixed > 1:
        w = w[problem.intercept].inc((w * problem.centre[:size]).sum())
    return w - problem.location[:size]


class WeightPrior:
    """The prior of all the weights; or of the group effects, if the `fixed` weights are given.

    PyMC hands a distribution and its transform only that distribution's parameters. So they are
    σ, the given weights, the values of each term that has hyperparameters, and any shared numbers.
    """

    def __init__(
        self,
        problem: Problem,
        stages: Sequence[EliminationStage],
        numbers: Mapping[str, Tensor],
        fixed: Tensor | None = None,
    ) -> None:
        self.problem, self.stages, self.numbers, self.fixed = problem, stages, numbers, fixed
        self._shared = [key for key, each in numbers.items() if isinstance(each, SharedVariable)]
        self.first = 0 if fixed is None else problem.statistics.n_fixed
        self.terms = [term for term in problem.terms if term.groupings or fixed is None]
        self.size = problem.statistics.n_coef - self.first
        #: Of its coordinates, which are fewer by the number of constraints.
        self.free_size = sum(term.width * term.free_levels for term in self.terms)

    def variable(self, name: str, dim: str, sigma: Tensor, values: Mapping[Term, Tensor]) -> Tensor:
        given = [] if self.fixed is None else [pt.specify_shape(self.fixed, self.first)]
        parameters = [sigma, *given, *(values[term] for term in self.terms if term.hyperparameters)]
        self._count = len(parameters)
        # A transform may use a shared variable only if the graph holds it already.
        parameters += [self.numbers[key] for key in self._shared]
        axes = (",".join(f"k{i}_{a}" for a in range(p.ndim)) for i, p in enumerate(parameters))
        signature = f"({'),('.join(axes)})->(n)"
        return pm.CustomDist(
            name, *parameters, dist=self._draw, logp=self._logp, signature=signature,
            support_point=lambda *_: self.numbers["w"][self.first :],
            class_name="WeightPrior", default_transform=_Standardise(self), dims=dim,
        )  # fmt: skip

    def roots(self, parameters: Sequence[Tensor]) -> dict[Term, SymbolicRoot]:
        pairs = self._values(parameters).items()
        return {term: symbolic(term).root(values, parameters[0]) for term, values in pairs}

    def amongs(self, parameters: Sequence[Tensor]) -> dict[Term, SymbolicAmong]:
        return {term: symbolic(term).among(own) for term, own in self._values(parameters).items()}

    def read(self, inputs: Sequence[Tensor]) -> tuple[Sequence[Tensor], dict[str, Tensor]]:
        """The parameters and the numbers, from the inputs of the variable's node after its size."""
        shared = zip(self._shared, inputs[1 + self._count :], strict=False)
        return inputs[1 : 1 + self._count], {**self.numbers, **dict(shared)}

    def by_term(self, w: Tensor) -> dict[Term, Tensor]:
        """v, shaped (k, level)."""
        v = pt.specify_shape(w, self.size)
        if self.fixed is None:
            v = departure(self.problem, v)
        return {t: _take(v, t.index - self.first).reshape((t.width, levels(t))) for t in self.terms}

    def assemble(self, terms: Sequence[Term], v: Tensor) -> Tensor:
        """w from the v of `terms`, one after another."""
        problem = self.problem
        order = np.argsort(np.concatenate([term.index for term in terms]))
        u = _take(v, order) + problem.location[self.first :]
        if problem.centre is not None and problem.statistics.n_fixed > 1 and self.fixed is None:
            u = u[problem.intercept].inc(-(u * problem.centre).sum())
        return pt.specify_shape(u, self.size)

    def _values(self, parameters: Sequence[Tensor]) -> dict[Term, Tensor | None]:
        values = iter(parameters[1 + (self.fixed is not None) :])
        return {term: next(values) if term.hyperparameters else None for term in self.terms}

    def _draw(self, *arguments: Tensor) -> Tensor:
        *parameters, size = arguments
        if not rv_size_is_none(size) and size.type.shape != (0,):
            raise NotImplementedError("The weights' prior cannot be given a batch dimension.")
        roots, amongs = self.roots(parameters), self.amongs(parameters)
        v = [roots[term].colour(amongs[term].draw(term.width)).ravel() for term in self.terms]
        return self.assemble(self.terms, pt.concatenate(v))

    def _logp(self, w: Tensor, *parameters: Tensor) -> Tensor:
        v, total, amongs = self.by_term(w), pt.zeros(()), self.amongs(parameters)
        for term, root in self.roots(parameters).items():
            if not term.flat:
                total += amongs[term].log_density(root.whiten(v[term]))
                total -= term.free_levels * (root.log_determinant + term.width * LOG_2PI / 2)
        return total


def _take(vector: Tensor, index: Indices) -> Tensor:
    """By a slice where that does, since its gradient is cheaper."""
    consecutive = np.all(np.diff(index) == 1)
    return vector[int(index[0]) : int(index[-1]) + 1] if consecutive else vector[index]


class _Standardise(Transform):  # type: ignore[misc]
    """See `transform`. With no stages, z is the prior's own ξ."""

    name = "standardised"

    def __init__(self, prior: WeightPrior) -> None:
        self.prior = prior

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        v, z = self.prior.by_term(value), []

        def place(terms: Sequence[Term], affine: StageMap, _: slice) -> Tensor:
            own = pt.concatenate([v[term].ravel() for term in terms])
            z.append(affine.whiten(own))
            return own

        self._walk(inputs, place)
        return pt.specify_shape(pt.concatenate(z), self.prior.free_size)

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self._walk(inputs, lambda _, affine, at: affine.colour(value[at]))[0]

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self._walk(inputs, lambda _, affine, at: affine.colour(value[at]))[1]

    def _walk(
        self, inputs: Sequence[Tensor], place: Callable[[Sequence[Term], StageMap, slice], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """w and the log Jacobian. `place` gives a stage's v from its terms, map and place in z."""
        prior, (parameters, numbers) = self.prior, self.prior.read(inputs)
        roots, amongs = prior.roots(parameters), prior.amongs(parameters)
        earlier = [pt.as_tensor(np.array([-1.0]))]
        placed: list[Tensor] = []
        order: list[Term] = []
        log_volume, start = pt.zeros(()), 0
        for s, stage in enumerate(
            prior.stages or [EliminationStage((t,), "joint") for t in prior.terms]
        ):
            if stage.terms[0] not in roots:  # the fixed weights, which are given
                given = departure(prior.problem, pt.specify_shape(parameters[1], prior.first))
                earlier.append(_take(given, stage.index))
                continue
            if prior.stages:
                own = {k.split()[1]: n for k, n in numbers.items() if k.startswith(f"{s} ")}
                sigma = parameters[0] if stage.follows_sigma else numbers["rough sigma"]
                before = pt.concatenate(earlier + placed)
                affine = stage_map(stage, own, roots, amongs, sigma, before)
            else:
                affine = _prior_map(stage.terms[0], roots[stage.terms[0]], amongs[stage.terms[0]])
            at, start = slice(start, start + stage.free_size), start + stage.free_size
            placed.append(place(stage.terms, affine, at))
            order += stage.terms
            log_volume += affine.log_volume
        return prior.assemble(order, pt.concatenate(placed)), log_volume


def _prior_map(term: Term, root: SymbolicRoot, among: SymbolicAmong) -> StageMap:
    return StageMap(
        lambda z: root.colour(among.colour(z.reshape((term.width, term.free_levels)))).ravel(),
        lambda v: among.whiten(root.whiten(v.reshape((term.width, levels(term))))).ravel(),
        term.free_levels * root.log_determinant + term.width * among.log_volume,
    )
