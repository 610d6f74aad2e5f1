"""The design of a formula, which `design.FormulaDesign` offers.

Text becomes a `Formula` of `node`s (`parse`, `expressions`, `term_algebra`, `checks`). `passes`
over the data gather `summaries` into a `state`. With that, `evaluation` and `transforms` give each
factor's values, and `layout` and `groups` make columns of them, with the splines of `smooths`.
`noise` reads the strata and the times.
"""
