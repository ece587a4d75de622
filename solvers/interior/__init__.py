"""An interior-point method, which ``Hybrid`` uses for kernels with few explicit features.

- ``method``: the steps and their equations.
- ``feature_matrix``: the features, centred, and rotated if they are nearly dependent.
- ``stopping``: when the steps stop, and which α are put at 0 or at their bound.
- ``route``: the cost and memory of a solve, and its answer. That keeps its own w, which is what predicts.
"""
