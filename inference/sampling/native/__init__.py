"""The compiled log densities.

`kernels.compiled` gives nutpie's C functions for `Joint` or `Collapsed` data. `packing` lays that
data out as a C struct, and `tables` turns any hyperprior into polynomials that they can read.
"""
