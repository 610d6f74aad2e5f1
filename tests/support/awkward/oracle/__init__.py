"""The posterior of an awkward problem, with its own error. Nothing here imports the library."""

from awkward.oracle.answer import PROBABILITIES, Answer, answer, cached_answer, wider_for
from awkward.oracle.model import DenseModel
from awkward.oracle.priors import CorrelatedPrior, Priors, ScaledPrior, TensorPrior
from awkward.oracle.related import ProcessPrior, Sites

__all__ = [
    "PROBABILITIES",
    "Answer",
    "CorrelatedPrior",
    "DenseModel",
    "Priors",
    "ProcessPrior",
    "ScaledPrior",
    "Sites",
    "TensorPrior",
    "answer",
    "cached_answer",
    "wider_for",
]
