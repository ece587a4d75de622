"""Whether no function of a usable size meets the hard rows of a standard form.

Take multipliers δ of the hard rows with Bᵀδ = 0. Any answer that meets those rows has

    yᵀδ − Σεⱼ|δⱼ|  ≤  Σ δᵀA_k v_k  ≤  ‖f‖·√(δᵀGδ)

So if the left side is above 0, and δᵀGδ is 0 or nearly so, no f of a usable size exists. Such a δ is found by
charging for the squared violations instead, ever more steeply: the multipliers then grow along it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from qpsvr._numerics.arrays import EPS, Index, Vector, squared_norms
from qpsvr.core.certificate.evaluation import evaluate_expansion
from qpsvr.core.certificate.witnesses import Contradiction
from qpsvr.core.form.gram import gram
from qpsvr.core.form.sizes import Sizes, value_size
from qpsvr.core.form.standard import StandardForm
from qpsvr.core.outcome import Status
from qpsvr.core.reductions.scaling import Centring, Scaling

from ..equalities import orthonormal
from ..monitor import Halt, Monitor
from ..newton.finish import NewtonFinish
from ..smo.cache import KernelCache
from ..smo.descent import Descent
from ..smo.subproblem import Context, Subproblem

#: The rows of a quick test, and of a thorough one. A factor of this many still fits in ``MEMORY``.
SAMPLE, LARGE_SAMPLE = 2500, 7000
#: A function this many times larger than its targets has terms whose rounding hides whether a row holds.
_UNUSABLE = 1e4
#: The violation that counts, as a share of a row's size.
_RESOLUTION = 1e-8
#: Explicit features and variables are held as dense columns up to this many.
_MOST_COLUMNS = 4000
MEMORY = 2**29


@dataclass(frozen=True)
class Infeasibility:
    #: The rows of the form that the proof uses most, first the most important.
    rows: Index
    #: Each of the rows that it uses would have to be widened by at least this much.
    widening: float
    #: Whether some f might meet them, but only with coefficients too large for float64.
    is_numerical: bool
    #: δ, for every row of the form.
    delta: Vector


def infeasibility(
    form: StandardForm, checkpoint: Callable[[], object], *, thorough: bool
) -> Infeasibility | None:
    """A proof, or ``None`` if none is found. ``checkpoint`` may raise.

    If some rows cannot hold, the whole form cannot, so samples are tried. A ``thorough`` test takes larger
    samples, and is of use only after the other.
    """
    rows = form.binding_rows
    size = LARGE_SAMPLE if thorough else SAMPLE
    if thorough and len(rows) <= SAMPLE:
        return None
    # Rows that lie close together are the hardest for a smooth function.
    if len(rows) > size / 2 and form.parts:
        near = _neighbours(form.take(rows), size // 2)
        if proof := _infeasibility_of(form, rows[near], checkpoint):
            return proof
    sample = np.random.default_rng(0).choice(rows, min(size, len(rows)), replace=False)
    return _infeasibility_of(form, np.sort(sample), checkpoint)


def _neighbours(form: StandardForm, count: int) -> Index:
    """The rows that are nearest, by G, to one that lies among many."""
    G, every = gram(form), np.arange(form.n_rows)
    some = every[:: -(-len(every) // 64)]
    centre = some[[np.argmin(G.diagonal[some] - 2 * G.block(some, some).mean(axis=1))]]
    return np.sort(np.argsort(G.diagonal - 2 * G.block(every, centre)[:, 0], kind="stable")[:count])


def _infeasibility_of(
    form: StandardForm, rows: Index, checkpoint: Callable[[], object]
) -> Infeasibility | None:
    hard = form.take(rows)
    # The objective plays no part. Explicit features join the variables, whose sizes then do not matter.
    parts = [replace(part, weight=0.0, c=0 * part.c) for part in hard.parts if part.A.nnz]
    hard = replace(hard, functions=(), c=0 * hard.c)
    rounded = [part for part in parts if part.tested.typical_shift]
    for part in parts:
        if part in rounded:  # The steps would find its negative curvature, so only its factor counts.
            if len(part.c) > _MOST_COLUMNS:
                return None
            hard = hard.with_columns(F := part.A @ part.factor()[0], np.zeros(F.shape[1]))
            continue
        is_explicit = part.has_features(min(_MOST_COLUMNS, len(rows)))
        hard = replace(hard, functions=(*hard.functions, part if is_explicit else replace(part, weight=1.0)))
        hard = hard.with_weights(0)
    used = np.unique(hard.B.indices)
    if not hard.dual.violations(hard.y).any() or len(used) > _MOST_COLUMNS:
        return None
    hard = replace(hard, functions=tuple(hard.parts), B=hard.B[:, used], c=np.zeros(len(used)))
    sizes = Sizes.of(hard)
    # With these weights, a function of ordinary size has a norm of 1.
    weights = [(value_size(part) / size) ** 2 for part, size in zip(hard.parts, sizes.functions, strict=True)]
    hard = replace(
        hard, functions=tuple(replace(p, weight=w) for p, w in zip(hard.parts, weights, strict=True))
    )
    even = Scaling(Centring(hard, sizes).form, sizes, 1.0, 1.0).form
    found = _search(even, checkpoint)
    if found is None:
        return None
    delta, is_numerical = found[0], found[1] or bool(rounded)
    order = np.argsort(-np.abs(delta), kind="stable")[
        : int((np.abs(delta) > 1e-6 * np.abs(delta).max()).sum())
    ]
    unscaled = np.zeros(form.n_rows)
    unscaled[rows] = delta / sizes.rows
    return Infeasibility(
        rows[order], _gain(even, delta) / float(np.abs(unscaled).sum()), is_numerical, unscaled
    )


def _search(form: StandardForm, checkpoint: Callable[[], object]) -> tuple[Vector, bool] | None:
    n, (Q, _) = form.n_rows, orthonormal(form.B)
    Q *= math.sqrt(n / max(Q.shape[1], 1))
    cache, beta, monitor = KernelCache.of(gram(form), MEMORY), np.zeros(n), Monitor(None, None)
    monitor.listeners.append(lambda _: checkpoint())
    context = Context(np.maximum(cache.K.sizes**2 + squared_norms(Q), 1.0))
    for softness in 10.0 ** -np.arange(2, 13, 2):
        soft = replace(form.dual, diagonal=softness * context.entry_sizes)
        whole = Subproblem.whole(form.y, soft, False, context, cache, beta, Q)
        finish = NewtonFinish(monitor, 2 * MEMORY, _RESOLUTION)
        try:
            Descent(monitor, second_order=True, shrinking=True, block_memory=2**25, finish=finish).run(
                whole, 1e-4
            )
        except Halt as halt:
            if halt.status not in (Status.STALLED, Status.INACCURATE):
                raise
            return _proof(form, whole.beta)
        beta = whole.beta
        if form.dual.violations(soft.diagonal * beta - whole.g).max() <= _RESOLUTION:
            return None
        if found := _proof(form, beta):
            return found
    return None


def _proof(form: StandardForm, beta: Vector) -> tuple[Vector, bool] | None:
    """δ, and whether it only shows that f would be huge."""

    def gaining(rows: StandardForm) -> Vector | None:
        found = Contradiction.near(rows, beta)
        size = 0.0 if found is None else float(np.abs(found.delta).sum())
        is_left = found is not None and size > 1e-3 * np.abs(beta).sum() and found.margin > _RESOLUTION * size
        return found.delta if found is not None and is_left else None

    # The first proof holds whatever the kernels are.
    if (delta := gaining(form)) is not None:
        return delta, False
    if not form.parts or any(part.features for part in form.parts):
        return None
    if (delta := gaining(replace(form, functions=()))) is None:
        return None
    norms = [evaluate_expansion(part.tested, part.coefficients(delta)) for part in form.parts]
    curvature = sum(p.weight * (f.norm + f.norm_error) for p, f in zip(form.parts, norms, strict=True))
    largest = max(float(form.dual.violations(form.y).max()), 1.0)
    return (delta, True) if _gain(form, delta) > _UNUSABLE * largest * math.sqrt(curvature) else None


def _gain(form: StandardForm, delta: Vector) -> float:
    terms = form.y * delta
    return float(terms.sum() - form.dual.epsilon @ np.abs(delta) - 8 * EPS * np.abs(terms).sum())
