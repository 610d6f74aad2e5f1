"""Results under the names and dims of a user's own PyMC or Bambi model.

`posterior` holds `ModelPosterior`, and `target` its flat log density. `draws` matches a sampler's
draws to the model's variables, and `labels` lays arrays out as those variables.
"""
