"""The fast solvers on any standard form: several equalities, several functions, and constraints.

A ``Formulation``, or a ``Problem`` with shape constraints, comes as a ``StandardForm``. G takes the place of
K, and is computed a tile at a time in the same way.

- ``search``: one solve, and when it tests whether there is an optimum.
- ``conditioning``: rescaling, and the limits on the variables u.
- ``multipliers``: the method of multipliers, which keeps the equalities.
- ``interior``: what ``Hybrid`` does if only the variables u are left, or if it fails on a small form.
- ``finishing``: a last point made exact, and the best of several answers.
- ``verdicts``: the search for a witness that there is no optimum, by ``linear_programs`` and ``impossible``.
"""
