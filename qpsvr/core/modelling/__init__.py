"""``Function`` and ``Formulation``, and their translation to the standard form. It imports CVXPY.

The steps are ``terms`` (atoms to affine rows), ``coefficients`` (to matrices), ``presolve`` (without the
slacks) and ``mirrors`` (two edges to one tube). ``lowering`` runs them, ``judging`` takes an answer back,
and ``lowered`` offers both to the solvers.
"""
