"""Newton steps on the free variables, by which ``Hybrid`` finishes what SMO began.

- ``finish``: when a round is taken, its variables, its ridge and its precision.
- ``step``: one step, kept within the bounds.
- ``factor``: the Cholesky factor, and the solves with it.
"""
