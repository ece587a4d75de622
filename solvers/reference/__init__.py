"""The plain path: (5), (14) and SMO as the theory writes them, and what wraps them into solvers.

``primal``, ``dual`` and ``textbook`` hold the mathematics, and ``selection`` the rules for a pair. The other
files make each a ``Method`` for the driver. K comes from each kernel's plain NumPy formula, or from a few
explicit features, so these solvers check the compiled kernels. Only the proofs that there is no optimum use
the fast solvers' steps.
"""
