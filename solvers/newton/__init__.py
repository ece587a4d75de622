"""Newton steps on the free variables, by which ``Hybrid`` finishes what SMO began."""
