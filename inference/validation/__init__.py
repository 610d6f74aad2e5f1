"""The tests behind a verdict.

`judgement.judge` turns draws into `scores` that should be standard normal, and runs the
`score_tests` on them. `calibration` does the same for ranks over simulated data sets.
"""
