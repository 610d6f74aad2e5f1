"""Why a model has no exact posterior, in the words that it was written in."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import pymc as pm
from pytensor.graph.traversal import toposort

from linbayes.models.data.columns import listing
from linbayes.models.pymc.reading import source
from linbayes.models.pymc.reading.graphs.degrees import degrees_in
from linbayes.models.pymc.reading.graphs.graph import Graph, Variable, kind

#: The classes of random variable that users know by another name.
FAMILIES = {
    "BetaClipped": "Beta", "CustomSymbolicDist": "a CustomDist", "InvGamma": "InverseGamma",
    "Mixture": "a Mixture", "NegBinomial": "NegativeBinomial", "WeibullBeta": "Weibull",
    "AutoRegressive": "AR", "Hurdle": "a hurdle mixture", "Censored": "censored",
    "Truncated": "truncated", "CustomDist": "a CustomDist", "TruncatedNormal": "a truncated Normal",
}  # fmt: skip

#: Those whose log density is quadratic in their first parameter.
GAUSSIAN = ("Normal", "MvNormal", "LogNormal")

#: The operations that users write in another way than by their name in lower case.
OPERATIONS = {
    "Pow": "a power", "Sqr": "a square", "TrueDiv": "a division", "Mul": "a product",
    "Dot": "a product", "Scan": "a scan", "Recursion": "a scan",
    **dict.fromkeys(("LT", "GT", "LE", "GE", "EQ", "NEQ"), "a comparison"),
}  # fmt: skip


def family(rv: Variable) -> str:
    """As in "y is Poisson"."""
    name = type(getattr(rv.owner.op, "core_op", rv.owner.op)).__name__
    name = name.strip("_").partition("_")[0].removesuffix("RV")
    return FAMILIES.get(name, name)


def too_many(model: pm.Model, others: Mapping[str, int], most: int) -> ValueError:
    """`others` has the size of each variable that is not Gaussian given the rest."""
    reasons, terms = defaultdict[str, list[str]](list), _Terms(model)
    for name in sorted(others, key=lambda name: -others[name]):
        reasons[terms.reason(model[name])].append(name)
    counts = Counter({why: sum(others[name] for name in own) for why, own in reasons.items()})
    sentences, left = [], counts.total()
    for why, count in counts.most_common():
        if left > most:  # the rest would be no obstacle
            sentences.append(f"For {count:,} of them ({listing(reasons[why], 5)}), {why}.")
        left -= count
    return ValueError(
        f"The model has {counts.total():,} parameters that are not Gaussian given the rest, and an "
        f"exact posterior takes at most {most}. {' '.join(sentences)} Sample it, and check the "
        "draws with lb.validate(draws, model)."
    )


def not_finite(model: pm.Model) -> ValueError:
    """For a log density that is finite nowhere that was tried."""
    terms = model.logp(model.observed_RVs, sum=False)
    values = source.at_point(model, terms, source.initial_point(model)) if terms else []
    causes = [
        f" There, {count:,} of the {np.size(own):,} observed values of {rv.name} are impossible "
        f"under its likelihood, which is {family(rv)}."
        for rv, own in zip(model.observed_RVs, values, strict=True)
        if (count := np.count_nonzero(~np.isfinite(own)))
    ]
    return ValueError(
        f"The model's log density is not finite at its initial point, nor near it.{''.join(causes)}"
        " model.debug() shows more; an initval= may help."
    )


class _Terms:
    """Each term of the log density, and each distribution's mean if it is Gaussian."""

    def __init__(self, model: pm.Model) -> None:
        self._model, owners = model, [*model.observed_RVs, *model.free_RVs, *model.potentials]
        gaussian = [rv for rv in model.basic_RVs if family(rv) in GAUSSIAN]
        means = model.replace_rvs_by_values(
            [rv.owner.op.dist_params(rv.owner)[0] for rv in gaussian]
        )
        outputs, inputs = source.plain([*model.logp(owners, sum=False), *means], model.value_vars)
        graph = Graph(dict(zip(inputs, source.initial_point(model), strict=True)))
        copies = [graph.copy(each) for each in outputs]
        self._inputs = dict(zip(model.free_RVs, map(graph.copy, inputs), strict=True))
        self._terms = dict(zip(owners, copies, strict=False))
        self._means = dict(zip(gaussian, copies[len(owners) :], strict=True))

    def reason(self, rv: Variable) -> str:
        return next(self._reasons(rv), "the cause is a product with another variable")

    def _reasons(self, rv: Variable) -> Iterator[str]:
        model, variable = self._model, self._inputs[rv]
        degrees = degrees_in([variable], [*self._terms.values(), *self._means.values()])
        at_fault = [owner for owner, term in self._terms.items() if degrees[term] > 2]
        for owner in at_fault:
            if owner in model.observed_RVs and owner not in self._means:
                which = f" of {owner.name}" * (len(model.observed_RVs) > 1)
                yield f"the likelihood{which} is {family(owner)}"
        for owner in at_fault:
            if owner is not rv and owner in self._means and degrees[self._means[owner]] <= 1:
                yield f"the spread of {owner.name} depends on them"
        if rv in at_fault:
            transform = model.rvs_to_transforms[rv]
            if family(rv) in ("Normal", "MvNormal", "Flat") and transform is not None:
                yield f"the transform is {transform.name}"
            yield f"the prior is {family(rv)}"
        for owner in at_fault:
            if owner in model.potentials:
                yield f"the Potential {owner.name!r} is not quadratic"
            if owner not in self._means:
                yield f"the prior of {owner.name} is {family(owner)}"
            steps = toposort([self._means[owner]])
            step = kind(next(node for node in steps if degrees[node.outputs[0]] > 1))
            step = OPERATIONS.get(step, step.lower())
            yield f"the mean of {owner.name} is not linear: it goes through {step}"
