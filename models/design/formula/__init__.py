"""The design of a formula, which `design.FormulaDesign` offers.

Text becomes a `Formula` of `node`s (`syntax`). `passes` over the data gather `summaries` into a
`state`. With that, `evaluation` and `transforms` give each factor's values, and `layout` and
`groups` make columns of them, with the splines of `smooths`. `process_inputs` finds the rows among
the times and sites of `processes`, and `noise` reads the strata and the times of the errors.
`later_rows` extends the state, and `saved_state` checks one from a file.
"""
