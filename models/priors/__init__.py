"""Priors as users give them, and as terms, noise and hyperparameters.

Users give `hyperpriors` for the scales, and a prior from `weights` or `scaled`, with `overrides`.
`resolve` turns those, with `groups` and the `data_scales`, into a `Problem`; `records` saves them.
The seams are `hyperparameters`, `terms` and `noise`. `correlated` is a kind of the first two.
"""
