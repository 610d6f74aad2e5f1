"""Importance-weighted scrambled Sobol points, for up to fifty hyperparameters.

`rule` offers `SobolRule`, and says how its error is reached. The rest is its own:

- `convergence` adapts and extends a sample until its error is small enough.
- `partition` cuts the density into `pieces`, each with a `transport` that shapes its points. A
  transport starts from `profiles`, and has a `shape` for each coordinate.
- `sample` pools the pieces and finds their error. `marginal` gives one hyperparameter's law.
- For a costly solver, a `surrogate` of `polynomials` stands in; or for a very costly one of few
  hyperparameters an `emulator`, by `interpolation`.
- `ladder` finds few nodes for the weights, each a `subsample`.
"""
