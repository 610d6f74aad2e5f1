"""Priors as users give them, and as terms, noise and hyperparameters."""
