"""Each kind of `Noise` in PyTensor: its likelihood, on the rows and on the statistics.

A new kind of noise needs one subclass of `SymbolicNoise`, with its entry in `KINDS`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable as Tensor

from linbayes.models.priors.noise import ConstantNoise, Noise


class SymbolicNoise(ABC):
    """Made inside a PyMC model, from the noise and the hyperparameters' variables by name."""

    sigma: Tensor

    @abstractmethod
    def __init__(self, noise: Any, variables: Mapping[str, Tensor]) -> None: ...

    @abstractmethod
    def observe(self, mu: Tensor, rows: Mapping[str, Tensor]) -> None:
        """Add the likelihood of the rows, whose data is given by name."""

    @abstractmethod
    def log_likelihood(self, squares: Sequence[Tensor], n: Tensor) -> Tensor:
        """But for its constant, from the residual sum of squares of each part of the statistics."""


class _Constant(SymbolicNoise):
    def __init__(self, noise: ConstantNoise, variables: Mapping[str, Tensor]) -> None:
        self.sigma = variables["sigma"] if "sigma" in variables else pm.Data("sigma", noise.sigma)

    def observe(self, mu: Tensor, rows: Mapping[str, Tensor]) -> None:
        sd, observed = self.sigma / rows.get("weights", 1.0) ** 0.5, rows["y_observed"]
        pm.Normal("y", mu, sd, observed=observed, shape=rows["X"].shape[0], dims="obs")
        if "counts" in rows:
            each = pm.logp(pm.Normal.dist(mu, sd), observed)
            pm.Potential("repeats", ((rows["counts"] - 1) * each).sum())

    def log_likelihood(self, squares: Sequence[Tensor], n: Tensor) -> Tensor:
        return -squares[0] / (2 * self.sigma**2) - n * pt.log(self.sigma)


KINDS: dict[type[Noise], type[SymbolicNoise]] = {ConstantNoise: _Constant}


def symbolic_noise(noise: Noise, variables: Mapping[str, Tensor]) -> SymbolicNoise:
    return KINDS[type(noise)](noise, variables)
