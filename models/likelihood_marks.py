"""How to tell that draws come from a model whose noise need not be Gaussian."""

#: Data in a PyMC model that lacks our likelihood. Samplers copy it into `constant_data`.
OWN_LIKELIHOOD = "own_likelihood"
