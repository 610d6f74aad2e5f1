"""Labelled results, and how they print.

`Result` is the base of `Posterior` and of the approximations. `Prediction`, `LeastSquares` and
`Target` stand beside it, and `draws` reads anybody's draws. They know a model by its `Internals`.
"""
