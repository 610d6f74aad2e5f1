"""Write reference.md from the docstrings of the public names."""

import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import linbayes as lb

SECTIONS = {
    "Models": "Regression AR1 Unstructured Neighbours Pedigree read load BayesianRegressor",
    "Priors": "Whitened Standardized Isotropic Gaussian Flat Conjugate GPrior ARD Normal LKJ",
    "Hyperpriors": "HalfNormal HalfCauchy HalfStudentT Exponential Gamma InverseGamma LogNormal "
    "Uniform Jeffreys Hyperprior",
    "Answers": "Posterior Prediction compare exact ModelPosterior",
    "Checking samplers": "validate assert_matches Report calibrate",
    "Other results": "Means Fit ModelAverage LeastSquares FTest MapFit EvidenceFit MonteCarloFit "
    "MonteCarloPrediction Target ModelTarget Calibration",
}
MODULES = "suite", "lecture", "plots"

#: Classes that users are given and never call.
MADE_FOR_YOU = f"Posterior ModelPosterior Prediction Report Hyperprior {SECTIONS['Other results']}"

#: Their members serve the numerics, not users.
WITHOUT_MEMBERS = ("Priors", "Hyperpriors")


def signature(function: Any) -> str:
    given = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in given if p.name != "self"]
    return str(inspect.Signature(bare))


def prose(thing: Any) -> str:
    """A docstring as Markdown, with NumPy's sections as lists."""
    text = inspect.cleandoc(thing.__doc__ or "").replace("``", "`")
    if not text:
        raise ValueError(f"{thing} is public, and has no docstring.")
    first, *sections = re.split(r"\n(\w[\w ]*)\n-{3,}\n", text)
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        first += f"\n{title}:\n\n" + re.sub(r"(?m)^(\S.*)\n {4}", r"- `\1`: ", body)
    return first


#: Methods of public classes that only the library calls.
INTERNAL = ("record",)


def members(cls: type) -> Iterator[str]:
    own = [base for base in cls.__mro__ if base.__module__.startswith("linbayes")]
    for name in dict.fromkeys(name for base in own for name in vars(base)):
        member = inspect.getattr_static(cls, name)
        if name.startswith(("_", "set_")) or name in INTERNAL:
            continue
        if isinstance(member, property | cached_property):
            head = f"`.{name}`"
        elif inspect.isfunction(member) or isinstance(member, classmethod):
            head = f"`.{name}{signature(getattr(cls, name))}`"
        else:
            continue
        inherited = (m for base in own if (m := vars(base).get(name)) and m.__doc__)
        if (documented := next(inherited, None)) is None:
            raise ValueError(f"{cls.__name__}.{name} is public, and has no docstring.")
        yield f"- {head}: " + re.sub(r"\n(?=.)", "\n  ", prose(documented))


def entry(name: str, thing: Any, with_members: bool = True) -> Iterator[str]:
    made_for_you = name.removeprefix("lb.") in MADE_FOR_YOU.split()
    yield f"### `{name}{'' if made_for_you else signature(thing)}`"
    yield prose(thing)
    if inspect.isclass(thing) and with_members and (listed := list(members(thing))):
        yield "\n".join(listed)


def reference() -> str:
    listed = {name for names in SECTIONS.values() for name in names.split()}
    if missing := set(lb.__all__) - listed - set(MODULES):
        raise ValueError(f"These public names have no section: {sorted(missing)}")
    parts = ["# API reference", "`make docs` builds this page from the docstrings."]
    for title, names in SECTIONS.items():
        parts.append(f"## {title}")
        for name in names.split():
            parts += entry(f"lb.{name}", getattr(lb, name), title not in WITHOUT_MEMBERS)
    for name in MODULES:
        module = getattr(lb, name)
        parts += [f"## `lb.{name}`", prose(module)]
        for member in module.__all__:
            if callable(thing := getattr(module, member)):
                parts += entry(f"lb.{name}.{member}", thing)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference(), "utf-8")
