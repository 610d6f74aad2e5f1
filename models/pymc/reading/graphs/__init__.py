"""PyTensor's graphs, copied and evaluated without compiling.

`graph` fixes the data and the shapes, and reads a scan as a `recursion`. `batched` evaluates a copy
at many points with NumPy. `degrees` finds what it is a polynomial in, `linear_maps` gives the
matrices of its linear steps, and `discarded` makes its unused entries harmless.
"""
