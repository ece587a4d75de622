"""The proof of how near optimal a point of a standard form is.

``bounds`` is the trusted core, ``verdict`` the rule, and ``witnesses`` the checks that there is no optimum.
``report`` has the two views of a verdict that users see. ``compute`` makes that of a ``Problem``.

Each residual comes with an estimate of its rounding error (``evaluation``), and ``bounds`` adds up what those
errors could hide. If the verdict depends on them, the rows that matter are summed again with compensation.
That leaves only the errors of the kernel entries, which add in quadrature. These are realistic estimates, not
worst-case bounds. All of them are relative, so rescaling a problem changes no verdict.
"""
