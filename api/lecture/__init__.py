"""The tools of Volker Tresp's lecture "Frequentisten und Bayesianer", for any model and data.

The rest of the lecture is on `Regression`: `log_likelihood`, `ols`, `exact`, `prior_predictive`,
`map`, `evidence_framework` and `from_draws`.
"""

from linbayes.lecture.experiments import bayesian_experiment, frequentist_experiment
from linbayes.lecture.information import compare_approximations, entropy, kl_divergence
from linbayes.lecture.sensitivity import prior_sensitivity
from linbayes.lecture.z_test import ZTest

__all__ = [
    "ZTest",
    "bayesian_experiment",
    "compare_approximations",
    "entropy",
    "frequentist_experiment",
    "kl_divergence",
    "prior_sensitivity",
]
