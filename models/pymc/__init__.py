"""The model in PyMC. Only this package imports it."""
