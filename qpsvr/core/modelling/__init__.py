"""``Function`` and ``Formulation``, and their translation to the standard form. It imports CVXPY.

The steps are ``terms`` (atoms to affine rows), ``coefficients`` (to matrices), ``presolve`` (without the
slacks) and ``mirrors`` (two edges to one tube). ``lowering`` runs them.

On the way back, ``reading`` gives the user's unknowns their values, and ``evaluator`` the user's expressions.
``checking`` certifies an answer and ``no_optimum`` a witness, both with ``translation_check``. ``lowered``
offers all this to the solvers.
"""
