"""Draws and their tests, as arrays: `sampling`, `validation` and `simulation`.

`density` is the model's log joint density, and `flat_density` the same on one vector. `draws` are
any sampler's, with their `arrangement` and their `diagnostics`.
"""
