"""The log density as a quadratic in the Gaussian block.

`quadratic` takes it apart into products of `affine` expressions, whose dependence on θ is an
`expansion`. A linear recursion is integrated over its `states`.
"""
