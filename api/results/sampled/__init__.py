"""Draws under their names, and the target that samplers draw from.

`draws` reads anybody's draws, after any `renaming`, and `draw_noise` says whether their noise is
Gaussian. `draw_groups` builds the groups of our own. `target` is the flat log density.
"""
