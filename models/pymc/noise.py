"""Each kind of `Noise` in PyTensor: its likelihood, on the rows and on the statistics.

A new kind of noise needs one subclass of `SymbolicNoise`, with its entry in `KINDS`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable as Tensor

from linbayes.models.priors.autoregression import AutoregressiveNoise
from linbayes.models.priors.noise import ConstantNoise, Noise, StratifiedNoise

type Tensors = Mapping[str, Tensor]


class SymbolicNoise(ABC):
    """Made inside a PyMC model, from the noise and the hyperparameters' variables by name.

    `rows` holds the data of `columns_of`, and `kinds` the fields of the statistics' `PartKinds`.
    """

    sigma: Tensor
    """One typical σ."""

    @abstractmethod
    def __init__(self, noise: Any, variables: Tensors) -> None: ...

    @abstractmethod
    def given_earlier(self, mu: Tensor, rows: Tensors) -> tuple[Tensor, Tensor]:
        """Each row's mean and sd, given the rows before it."""

    @abstractmethod
    def log_variances(self, kinds: Tensors) -> Tensor:
        """Of the rows of each part of the statistics."""

    def observe(self, mu: Tensor, rows: Tensors) -> None:
        """Add the likelihood of the rows."""
        (mean, sd), observed = self.given_earlier(mu, rows), rows["y_observed"]
        pm.Normal("y", mean, sd, observed=observed, shape=rows["X"].shape[0], dims="obs")
        if "counts" in rows:
            each = pm.logp(pm.Normal.dist(mean, sd), observed)
            pm.Potential("repeats", ((rows["counts"] - 1) * each).sum())

    def log_determinant(self, kinds: Tensors) -> Tensor:
        """log |σ²Ω|."""
        return (kinds["n"] * self.log_variances(kinds)).sum()

    def log_likelihood(self, squares: Tensor, kinds: Tensors) -> Tensor:
        """But for its constant, from the residual sum of squares of each part."""
        misfit = (squares * pt.exp(-self.log_variances(kinds))).sum()
        return -(misfit + self.log_determinant(kinds)) / 2


class _Constant(SymbolicNoise):
    def __init__(self, noise: ConstantNoise, variables: Tensors) -> None:
        self.sigma = variables["sigma"] if "sigma" in variables else pm.Data("sigma", noise.sigma)

    def given_earlier(self, mu: Tensor, rows: Tensors) -> tuple[Tensor, Tensor]:
        if "se" in rows:
            return mu, self.sigma * rows["se"]
        return mu, self.sigma / rows.get("weights", 1.0) ** 0.5

    def log_variances(self, kinds: Tensors) -> Tensor:
        return 2 * pt.log(self.sigma)


class _Stratified(SymbolicNoise):
    def __init__(self, noise: StratifiedNoise, variables: Tensors) -> None:
        self._sigmas = variables["sigma"]
        self.sigma = pt.exp(pt.log(self._sigmas).mean())

    def given_earlier(self, mu: Tensor, rows: Tensors) -> tuple[Tensor, Tensor]:
        return mu, self._sigmas[rows["row_stratum"]] / rows.get("weights", 1.0) ** 0.5

    def log_variances(self, kinds: Tensors) -> Tensor:
        return 2 * pt.log(self._sigmas)[kinds["stratum"]]


class _Autoregressive(SymbolicNoise):
    def __init__(self, noise: AutoregressiveNoise, variables: Tensors) -> None:
        self._marginal, self._step = symbolic_noise(noise.marginal, variables), noise.step
        self.sigma, self._rho = self._marginal.sigma, variables["rho"]

    def given_earlier(self, mu: Tensor, rows: Tensors) -> tuple[Tensor, Tensor]:
        """Standardised, an error is N(φ · the previous one, 1 − φ²)."""
        sd = self._marginal.given_earlier(mu, rows)[1]
        previous, phi = ((rows["y_observed"] - mu) / sd)[rows["previous"]], self._phi(rows["gap"])
        return mu + phi * sd * previous, sd * pt.sqrt(1 - phi**2)

    def log_variances(self, kinds: Tensors) -> Tensor:
        own = 2 * kinds["sign"] * pt.arctanh(self._phi(kinds["gap"] // self._step))
        return self._marginal.log_variances(kinds) + own

    def log_determinant(self, kinds: Tensors) -> Tensor:
        own = (kinds["n"] * pt.log1p(-(self._phi(kinds["gap"] // self._step) ** 2))).sum()
        return self._marginal.log_determinant(kinds) + own

    def _phi(self, gaps: Tensor) -> Tensor:
        """From gaps in steps, where 0 stands for no neighbour."""
        return (gaps > 0) * self._rho ** pt.maximum(gaps, 1)


KINDS: dict[type[Noise], type[SymbolicNoise]] = {
    ConstantNoise: _Constant,
    StratifiedNoise: _Stratified,
    AutoregressiveNoise: _Autoregressive,
}


def symbolic_noise(noise: Noise, variables: Tensors) -> SymbolicNoise:
    return KINDS[type(noise)](noise, variables)
