"""Priors as users give them, and as terms, noise and hyperparameters.

Users give `hyperpriors` for the scales, or a `pymc_hyperprior`. The priors of the `fixed` weights,
the `groups` and the `smooths` become terms, and `noise_priors` builds the noise. The seams are
`hyperparameters`, `terms` and `noise`, with further kinds in `correlated` and `autoregression`.
`support` and `recentring` give coordinates to integrate in.
"""
