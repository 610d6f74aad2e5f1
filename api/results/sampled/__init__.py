"""Draws under their names, and the target that samplers draw from.

`opening` opens anybody's draws, after any `renaming`; `draws` matches them to a regression, and
`draw_noise` says whether their noise is Gaussian. `draw_groups` builds the groups of our own.
`target` is the flat log density.
"""
