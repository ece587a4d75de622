"""An interior-point method on the standard form: ``Hybrid``'s safety net, whose cost is known in advance.

- ``method``: the cost and memory of a solve, and its answer.
- ``steps``: the steps. ``stopping``: when they stop, and which α are put at 0 or at their bound.
- ``equations``: the linear equations of a step, which are solved ``by_columns`` or ``by_rows``.
- ``feature_matrix``: dense features, centred, and rotated if they are nearly dependent.
- ``low_rank``: a thin factor of K, which then serves as features.
"""
