"""The standard form to which a ``Problem`` and a ``Formulation`` are both lowered for the solvers."""
