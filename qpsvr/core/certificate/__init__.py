"""The proof of how near optimal an answer is. ``compute`` is the entry point, and ``report`` the result.

Each residual rᵢ comes with an estimate of its rounding error (``evaluation``), and ``gap`` adds up what those
errors could hide. If the verdict depends on them, the rows that matter are summed again with compensation.
That leaves only the errors of the kernel entries, which add in quadrature. These are realistic estimates, not
worst-case bounds. All of them are relative, so rescaling a problem changes no verdict.

For a standard form, ``bounds`` is the trusted core, ``verdict`` the rule, and ``witnesses`` the checks that
there is no optimum.
"""
