"""Draws under their names, and the target that samplers draw from.

`opening` opens anybody's draws, after any `renaming`, and `matching` matches them to the variables
of any model. For a regression, `draws` splits them into weights and hyperparameters, `draw_noise`
says whether their noise is Gaussian, and `draw_groups` builds the groups of our own. `target` is
the flat log density.
"""
