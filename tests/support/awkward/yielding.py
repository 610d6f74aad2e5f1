"""Whether the default priors yield to the data.

The reference is the fit with flat weights and very wide scales. Under the defaults, a weight that
is over 4 of the reference's sds from zero lies within half such an sd of it, and σ does not absorb
what the model can fit. This holds from five groups up, and not where α is learned.
"""

from dataclasses import replace

import numpy as np

import linbayes as lb
from awkward.priors import scale_arguments

PLAIN_SDS, ALLOWED_SDS, MIN_GROUPS = 4, 0.5, 5

#: σ has absorbed something if its median is above this quantile of the reference's.
SIGMA_QUANTILE = 0.95

#: The reference's scales over those that would explain y. Intercepts at the origin of a column
#: that lies 1,000 sds from it need 1,000.
WIDTH = 1e5


def applies(problem, posterior):
    """`posterior` is the problem's own."""
    return (
        problem.kinds["prior"] == "default"
        and problem.determined
        and all(len(set(each.levels)) >= MIN_GROUPS for each in problem.effects)
        and "alpha" not in posterior.mean
    )


def reference(problem):
    """The problem with flat weights and very wide scales.

    A given prior of (x|g) holds at x = 0, where an even spread of sds and correlations is far from
    even at the data. So that term is centred, as the default's is.
    """

    def wide(size):
        return lb.Exponential(1 / (WIDTH * size))

    table, effects = problem.table, problem.effects
    formula = problem.formula.replace("(x|g)", "(x_centred|g)")
    if formula != problem.formula:
        table = table.assign(x_centred=table.x - table.x.mean())
        effects = (
            replace(effects[0], columns={"1|g": table.x * 0 + 1, "x_centred|g": table.x_centred}),
        )
    centred = replace(problem, table=table, formula=formula, effects=effects)
    arguments = problem.arguments | {"prior": lb.Flat()}
    arguments |= scale_arguments(centred, wide, wide) or {}
    smooths = problem.model().internals.model.design.smooths
    if sds := {smooth.name: wide(table.y.std()) for smooth in smooths}:
        arguments["group_sd"] = arguments.get("group_sd", {}) | sds
    return replace(centred, arguments=arguments)


def breaches(problem, posterior):
    """A sentence for each weight or σ of `posterior` that does not yield."""
    free = reference(problem).model().exact()
    names = [name.replace("x_centred|", "x|") for name in free.mean.coef.values]
    found = []
    for name, mean, sd in zip(names, free.mean.w.values, free.sd.w.values, strict=True):
        if name.startswith("1|") and "(x|g)" in problem.formula:
            continue  # the reference's are at the mean of x
        own = posterior.mean.w.sel(coef=name).item()
        if abs(mean) > PLAIN_SDS * sd and abs(own - mean) > ALLOWED_SDS * sd:
            shift = abs(own - mean) / sd
            found.append(f"w[{name}] is {own:.4g}, {shift:.2f} sds from {mean:.4g} ± {sd:.2g}")
    if "sigma" in free.mean:
        medians = np.ravel(posterior.quantile(0.5).sigma)
        limits = np.ravel(free.quantile(SIGMA_QUANTILE).sigma)
        found += [
            f"sigma is {median:.4g}, where the reference has it below {limit:.4g}"
            for median, limit in zip(medians, limits, strict=True)
            if median > limit
        ]
    return found
