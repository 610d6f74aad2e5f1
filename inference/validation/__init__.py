"""The tests behind a verdict.

`judgement.judge` turns draws into `scores` that should be standard normal, and runs the
`score_tests` on them. `calibration` does the same for ranks over simulated data sets, and
`pymc_calibration` simulates them for a PyMC model. `closeness` judges an approximate method,
`evidence` estimates of the evidence, and `weighting` makes weighted draws equal. Where there is no
exact posterior, `moves` judges.
"""
