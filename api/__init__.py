"""Bayesian linear regression that knows the right answer.

The public names are listed in ``__init__.pyi``. They load on first use, so that the exact posterior
never waits for PyMC, ArviZ or Matplotlib.
"""

from importlib import import_module

import lazy_loader

_load, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)

# A star import has to work without scikit-learn.
__all__ = [name for name in _names if name != "BayesianRegressor"]


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version("linbayes")
    globals()[name] = found = _load(name)
    return found
