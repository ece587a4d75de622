"""How much a model's predictions depend on each feature."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import Index, Points, Vector, is_sparse
from qpsvr._numerics.threads import pieces

#: About so many predictions are made, from at least and at most so many pairs of rows.
_PREDICTIONS, _FEWEST_PAIRS, _MOST_PAIRS = 20_000, 100, 2000
_ENTRIES_AT_ONCE = 2**22


def relevance(
    predict: Callable[[Points], Vector],
    X: Points,
    weights: Vector,
    feature_of: Index,
    random: np.random.Generator,
) -> Vector:
    """The mean squared change in f when one feature is taken from another row, as a share of their sum.

    This is Jansen's estimate of Sobol's total effect. γ itself would mislead: a feature with a strong but
    straight effect gets a small one.
    """
    features, per_row = int(feature_of.max()) + 1, max(1, X.size // X.shape[0])
    count = int(np.clip(_PREDICTIONS // min(features, 2 * per_row), _FEWEST_PAIRS, _MOST_PAIRS))
    rows, donors = random.choice(len(weights), (2, count), p=weights / weights.sum())
    effects = np.zeros(features)
    for piece in pieces(count, _ENTRIES_AT_ONCE // (per_row * min(features, 2 * per_row))):
        own = X[rows[piece]]
        differences = sparse.coo_array(X[donors[piece]] - own)
        if not differences.nnz:
            continue
        # One new point for each pair and each feature in which the two rows differ.
        keys = differences.row.astype(np.int64) * features + feature_of[differences.col]
        cases, case_of = np.unique(keys, return_inverse=True)
        pair, feature = np.divmod(cases, features)
        changes = sparse.csr_array((differences.data, (case_of, differences.col)), (len(cases), X.shape[1]))
        moved = predict(own[pair] + (changes if is_sparse(X) else changes.toarray())) - predict(own)[pair]
        effects += np.bincount(feature, moved**2, features)
    return np.asarray(effects / (effects.sum() or 1.0))
