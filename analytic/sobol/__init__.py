"""Importance-weighted scrambled Sobol points, for up to twenty hyperparameters.

`rule` offers `SobolRule`. The rest is its own: `convergence` drives it, `partition` cuts the
density into pieces, `transport` shapes the points, `sample` weighs them, `surrogate` stands in for
a costly solver, and `compression` finds few nodes for the weights.
"""
