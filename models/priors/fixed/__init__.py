"""The priors of the fixed weights, each of which becomes terms.

`weights` holds those in the data's own units, and `scaled` those that follow the `data_scales`, the
default among them. `overrides` replaces one weight's prior, and `by_name` reads values by name.
"""
