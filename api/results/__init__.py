"""Labelled results, and how they print.

`Result` is the base of `Posterior` and of the approximations. `Prediction` and `LeastSquares` stand
beside it. They know a model by its `Internals`. `questions` asks more of a fit, `sampled` handles
draws, and `user_model` holds the results of a PyMC model.
"""
