"""What the model is, with no answer computed.

A `design` turns `data` into rows of numbers, and one pass reduces those to `statistics`. A `model`
holds these with its `prior_set`, which turns the `priors` and the `noise` into a `problem`, and
which `prior_records` saves. `free_weights` are those that no constraint fixes, and `unseen` is what
new rows need beyond the weights. `pymc` states the model in PyMC.
"""
