"""MCMC, approximations, simulation experiments, validation and diagnostics."""
