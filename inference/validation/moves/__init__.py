"""A verdict with no exact posterior, from a reversible move that keeps the posterior.

If draws follow p, a draw and its move are exchangeable, so f(draw) − f(moved) is symmetric about
zero for any f, whatever the tails. `judgement.judge_by_move` tests those `changes`. A `Movable`
gives the density: `regression`'s, `pymc_model`'s or a `function`. The `kernel` is Hamiltonian, in
a `chart` that is fitted to other draws than those that it moves.

Sources: Besag and Clifford, "Generalized Monte Carlo significance tests" (1989); Gandy and Scott,
"Unit testing for MCMC and other Monte Carlo methods" (2020).
"""
