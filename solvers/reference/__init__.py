"""The plain path: (5), (14) and SMO as the theory writes them, and what wraps them into solvers."""
