"""Errors with any covariance over a few visits.

`noise` is `lb.Unstructured` and its `Noise`, `statistics` what it keeps of the rows, and
`regressions` the algebra of one visit given some others.
"""
