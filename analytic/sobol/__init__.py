"""Importance-weighted scrambled Sobol points, for up to twenty hyperparameters.

`rule` offers `SobolRule`. The rest is its own: `transport` shapes the points, `sample` weighs them,
`surrogate` stands in for a costly solver, and `compression` finds few nodes for the weights.
"""
