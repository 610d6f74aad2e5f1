"""Whether the priors of some models allow Bayes factors, and what else those then weigh."""

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING

from linbayes.comparison.same_rows import Observed, improper_among
from linbayes.models.data.columns import listing
from linbayes.models.model import Model
from linbayes.models.types import Indices

if TYPE_CHECKING:
    from linbayes.analytic.user_model.exact import ModelExact


def unlike_priors[Name](models: Mapping[Name, Model]) -> list[str]:
    """A note on the parameters whose priors differ, as defaults can without being asked to."""
    first: dict[str, tuple[Name, str]] = {}
    unlike: dict[tuple[Name, Name], list[str]] = {}
    for name, model in models.items():
        for parameter, prior in model.used_priors.by_parameter(model.design).items():
            other, its_prior = first.setdefault(parameter, (name, prior))
            if prior != its_prior:
                unlike.setdefault((other, name), []).append(parameter)
    return [
        f"{a!r} and {b!r} have different priors for {listing(parameters)}, and their Bayes factor "
        "weighs that too. Print the models to see them."
        for (a, b), parameters in unlike.items()
    ]


def potentials[Name](own: Mapping[Name, "ModelExact"]) -> list[str]:
    """A note on each model whose prior may not integrate to 1."""
    return [
        f"The evidence of {name!r} counts its Potential as written: {listing(names)}. After a "
        "constraint or an unnormalised prior, its Bayes factor is off by the missing constant."
        for name, exact in own.items()
        if (names := [each.name for each in exact.reading.model.potentials])
    ]


def no_bayes_factors[Name](
    fitted: Mapping[Name, Model], own: Mapping[Name, "ModelExact"], rows: Mapping[Name, Observed]
) -> str | None:
    """Why there are none. An improper prior of a user's own model is never known to be shared."""
    for name, exact in own.items():
        if exact.reading.unnormalised:
            return f"the evidence of {name!r} is not defined {exact.reading.unnormalised}"
    if own:
        improper = [name for name, model in fitted.items() if not model.problem.proper]
        return f"{improper[0]!r} has an improper prior. Give proper priors." if improper else None
    if (odd := _unshared_improper_part(fitted, rows)) is None:
        return None
    return (
        f"the improper priors of {odd[0]!r} and {odd[1]!r} are not known to be the same, so their "
        "constants do not cancel. Give proper priors."
    )


def _unshared_improper_part[Name](
    models: Mapping[Name, Model], rows: Mapping[Name, Observed]
) -> tuple[Name, Name] | None:
    """Two models whose improper priors differ, if there are any."""
    parts = {name: _improper_part(model, rows.get(name)) for name, model in models.items()}
    first = next(iter(parts))
    return next(((first, name) for name, part in parts.items() if part != parts[first]), None)


def _improper_part(model: Model, rows: Observed | None) -> dict[str, Hashable]:
    """The improper factors of a prior, with what gives each parameter its meaning."""
    problem, design = model.problem, model.design

    def columns(index: Indices) -> frozenset[Hashable]:
        fixed = (int(j) for j in index if j < design.width)
        # Without the rows, no column but the intercept can be shown to equal another model's.
        return frozenset(
            "ones" if j == design.intercept else rows.columns[j] if rows else object()
            for j in fixed
        )

    part: dict[str, Hashable] = {"flat weights": columns(problem.flat_index)}
    for term in problem.terms:
        for scale in improper_among(term.hyperparameters):
            kind = None if scale.name == "tau" else type(model.priors.weights)
            part[str(scale)] = scale, kind, columns(term.index)
    for sigma in improper_among(problem.noise.hyperparameters):
        # σ is the noise of a row of weight 1, so other weights make it another parameter.
        units = round(model.statistics.log_precision / model.statistics.n, 9)
        part[str(sigma)] = sigma, units, design.noise.strata
    return part
