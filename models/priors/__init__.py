"""Priors as users give them, and as terms and hyperparameters.

Users give `hyperpriors` for the scales, or a `pymc_hyperprior`. The priors of the `fixed` weights,
the `groups` and the `smooths` become terms. The seams are `hyperparameters` and `terms`, with
further kinds in `correlated`, `structured` and `tensor`. `support` and `recentring` give
coordinates to integrate in.
"""
