"""Bayesian linear regression that knows the right answer.

Names load on first use, so that the exact posterior never waits for PyMC, ArviZ or Matplotlib.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from linbayes import lecture, plots, suite
    from linbayes.calibration import calibrate
    from linbayes.comparison import compare
    from linbayes.estimator import BayesianRegressor as BayesianRegressor
    from linbayes.files import read
    from linbayes.models.hyperpriors import (
        Exponential,
        Flat,
        Gamma,
        HalfCauchy,
        HalfNormal,
        HalfStudentT,
        Hyperprior,
        InverseGamma,
        Jeffreys,
        LogNormal,
        Uniform,
    )
    from linbayes.models.overrides import Normal
    from linbayes.models.priors import ARD, Conjugate, Gaussian, GPrior, Isotropic
    from linbayes.models.scaled_priors import Standardized, Whitened
    from linbayes.posterior import Posterior
    from linbayes.prediction import Prediction
    from linbayes.regression import Regression
    from linbayes.report import Report
    from linbayes.storage import load
    from linbayes.validation import assert_matches, validate

# BayesianRegressor is left out, so that a star import works without scikit-learn.
__all__ = [
    "ARD", "Conjugate", "Exponential", "Flat", "GPrior", "Gamma", "Gaussian", "HalfCauchy",
    "HalfNormal", "HalfStudentT", "Hyperprior", "InverseGamma", "Isotropic", "Jeffreys",
    "LogNormal", "Normal", "Posterior", "Prediction", "Regression", "Report", "Standardized",
    "Uniform", "Whitened", "assert_matches", "calibrate", "compare", "lecture", "load", "plots",
    "read", "suite", "validate",
]  # fmt: skip

_SUBMODULES = ("lecture", "plots", "suite")
_NAMES = {
    "calibration": "calibrate",
    "comparison": "compare",
    "estimator": "BayesianRegressor",
    "files": "read",
    "models.hyperpriors": "Exponential Flat Gamma HalfCauchy HalfNormal HalfStudentT Hyperprior "
    "InverseGamma Jeffreys LogNormal Uniform",
    "models.priors": "ARD Conjugate Gaussian GPrior Isotropic",
    "models.overrides": "Normal",
    "models.scaled_priors": "Standardized Whitened",
    "posterior": "Posterior",
    "prediction": "Prediction",
    "regression": "Regression",
    "report": "Report",
    "storage": "load",
    "validation": "assert_matches validate",
}

if not TYPE_CHECKING:  # a type checker should still report a misspelt name

    def __getattr__(name):
        if name in _SUBMODULES:
            return import_module(f"linbayes.{name}")
        if name == "__version__":
            return import_module("importlib.metadata").version("linbayes")
        for module, names in _NAMES.items():
            if name in names.split():
                globals()[name] = getattr(import_module(f"linbayes.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'linbayes' has no attribute {name!r}")

    def __dir__():
        return [*__all__, "BayesianRegressor"]
