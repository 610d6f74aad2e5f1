"""The posterior of the hyperparameters, with the weights integrated out.

`rule` holds the `Rule` seam. `density` is what the rules integrate, `tails` says whether that can
be done, and `modes` and `maximum` climb it, by `ascent` and from the starts of a `region`. `draws`
makes a rule of MCMC draws. `failure` holds the error of any that does not settle.
"""
