"""Priors as users give them, and as terms, noise and hyperparameters.

Users give `hyperpriors` for the scales, and priors for the `fixed` weights and the `groups`.
`resolve` turns those into a `Problem`, and `records` saves them. The seams are `hyperparameters`,
`terms` and `noise`; `correlated` is a kind of the first two. `support` and `recentring` give
coordinates to integrate in.
"""
