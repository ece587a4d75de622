"""The fast SMO: compiled steps on dense blocks, in rounds, with shrinking.

- ``steps``: the steps on one block.
- ``descent``: the rounds, the change from float32 to float64, and stalls.
- ``extrapolation``: a cheap step along the valley that the rounds zigzag down.
- ``working_set``: the variables of a round, and those that shrinking keeps.
- ``subproblem``: β and its gradient, for all the variables or some.
- ``kkt``: the violations and the running gap.
- ``face``: where the dual is a plain quadratic.
- ``cache``: kernel entries, computed on demand or stored.
"""
