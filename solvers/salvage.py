"""Improve an answer that is not certified, if a simple one is better.

A dual method raises the lower bound at every step, but on the way its f can be far worse than a constant.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from qpsvr._numerics.arrays import Vector
from qpsvr.core.certificate.bounds import UpperBound
from qpsvr.core.certificate.evaluation import evaluate
from qpsvr.core.certificate.report import Bound
from qpsvr.core.certificate.verdict import Verdict
from qpsvr.core.form.sizes import Sizes
from qpsvr.core.form.standard import Point, StandardForm
from qpsvr.core.row_losses import beyond, middle


def shrunk_if_better(form: StandardForm, point: Point | None) -> Point | None:
    """For a plain form whose best constant beats this point: the best multiple of its f, with the best b."""
    if point is None:
        return form.with_best_intercept(Point(np.zeros(form.n_rows), np.zeros(len(form.c))))
    [part], dual = form.parts, form.dual
    f = evaluate(part, form.fits(point)[0])

    def best_u(share: float) -> Vector:
        return np.full(len(form.c), middle(dual.intercept_interval(form.y - share * f.variation)))

    def badness(share: float, u: Vector) -> tuple[float, float]:
        """No constant need meet a hard tube, so the nearer to that the better."""
        r = form.y - share * f.variation - u.sum()
        width = dual.best_width(r)
        losses = float(dual.losses(beyond(r, width)).sum()) + (width and width * dual.budget)
        return float(dual.violations(r).max()), share**2 * part.weight * f.norm / 2 + losses

    if badness(1.0, point.u) < badness(0.0, best_u(0.0)):
        return None
    share = min([0.0, *2.0 ** -np.arange(0.0, 40.0)], key=lambda share: badness(share, best_u(share)))
    return point.times(share)._replace(u=best_u(share)) if share else Point(0 * point.beta, best_u(0.0))


def flat_if_better(verdict: Verdict, sizes: Sizes, proof: Bound) -> Point | None:
    """For any form: every function at 0, if that is more feasible or has the lower objective."""
    form, point = verdict.form, verdict.point
    flat = form.flattened(point)
    starts = [flat.u] * bool(form.functions) + [sizes.origin, 0 * point.u]
    uppers = (UpperBound(replace(form, functions=()), u, []) for u in starts)
    best = min(uppers, key=lambda upper: (upper.violations().max(initial=0), upper.value))
    violation, nearly = float(best.violations().max(initial=0)), proof.tol**0.5
    if proof.shortfall < nearly and np.isfinite(proof.gap):
        return None
    own = 0.0 if proof.feasibility.relative <= nearly else proof.feasibility.value
    is_better = (violation, best.value) < (own, verdict.upper.value)
    return flat._replace(u=best.u, beta=point.beta) if is_better else None
