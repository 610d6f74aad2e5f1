"""Small awkward regressions from a seed, and what the library's answers to them are held to.

A new term or noise is a function and a line of odds in terms.py, related.py or noises.py, and
changes only the seeds that draw it. For the oracle, a new kind of prior covariance needs a class in
oracle/priors.py and a line in borrowed.py; a new correlation of errors needs its whitening in
oracle/model.py.
"""

from awkward.generator import Problem, problem

__all__ = ["Problem", "problem"]
