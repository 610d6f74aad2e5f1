"""Levels that are related: in time, in space or by kinship.

`among` holds the seam. A `Markov` kind has a sparse precision: `in_time`, `neighbours`, `pedigree`.
A `Kernel` kind has a dense root: `matern`. A user's `matrix` is whichever keeps its digits.
"""
