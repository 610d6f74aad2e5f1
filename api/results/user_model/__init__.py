"""Results under the names and dims of a user's own PyMC or Bambi model.

`posterior` holds `ModelPosterior`, and `target` its flat log density. `labels` is the table of its
variables, and `draws` says which of a sampler's draws of those can be judged. `entries` gives the
variables' moments and quantiles, `prediction` takes new rows, and `rows` scores the fitted ones.
"""
