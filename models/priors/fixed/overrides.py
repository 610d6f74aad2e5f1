"""A prior for one weight, given by its name."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

from linbayes.models.data.columns import listing
from linbayes.models.priors.hyperpriors import positive_number


@dataclass(frozen=True)
class Normal:
    """The prior of one weight, in the data's units, with mean `mu` and sd `sigma`."""

    mu: float
    sigma: float

    def __post_init__(self) -> None:
        if not (isinstance(self.mu, Real) and math.isfinite(self.mu)):
            raise ValueError(f"Normal's mu must be a finite number, not {self.mu!r}.")
        object.__setattr__(self, "mu", float(self.mu))
        object.__setattr__(self, "sigma", positive_number(self.sigma, "Normal's sigma"))


def read_overrides(given: object) -> dict[str, Normal] | None:
    """A checked copy."""
    if given is None:
        return None
    if not (isinstance(given, Mapping) and all(isinstance(v, Normal) for v in given.values())):
        raise TypeError(
            f"Priors by name are a dict such as {{'x': lb.Normal(0, 5)}}, not {given!r}."
        )
    return {str(name): normal for name, normal in given.items()} or None


def by_position(overrides: Mapping[str, Normal], names: Sequence[str]) -> dict[int, Normal]:
    """For each weight that is named. Its own name counts before its term's, such as ``arm``."""
    spellings = [(name, f"w[{name}]", re.sub(r"\[[^\]]*\](?=:|$)", "", name)) for name in names]
    known = {spelling for each in spellings for spelling in each}
    if unknown := [key for key in overrides if key not in known]:
        raise ValueError(
            f"The prior names {listing(unknown)}, but the fixed weights are {listing(names)}."
        )
    found = ([overrides[key] for key in each if key in overrides] for each in spellings)
    return {j: normals[0] for j, normals in enumerate(found) if normals}
