"""Labelled results, and how they print.

`Result` is the base of every distribution over a model's `Variables`. A regression's are each a
`Fit`, which knows the model by its `Internals`; `Prediction` and `LeastSquares` stand beside them.
`questions` asks more of a fit, `sampled` handles draws, and `user_model` holds the results of a
PyMC model.
"""
