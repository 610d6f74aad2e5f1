"""Answers without sampling: posterior, evidence, prediction, least squares and tests.

`exact.Exact` joins a solver from `gaussian` to a rule from `rules`, and gives `mixture`s.
`choice` picks the kind of rule. `defaults` chooses a model's default priors, after a `pilot` fit.
"""
