"""Whether a search would score better on standardised columns.

If the deviations of two dense columns differ tenfold, up to four points are tried on standardised columns.
The advice is given if one of them beats the whole search by a standard error.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from qpsvr._numerics.arrays import is_sparse
from qpsvr.estimators.inputs import is_precomputed
from qpsvr.progress import Bar

from .grid import Grid, column_variances
from .trials import TIE, Trials

#: Deviations that differ by less than this factor are in much the same units.
_UNEVEN = 10


def scaling_advice(trials: Trials, names: Any, bar: Bar) -> str:
    """What to tell the user if a few points on standardised columns beat the whole search, or else ""."""
    best, X = trials.best, trials.X
    candidate = trials.candidates[best[0]]
    template = candidate.template
    # A kernel object has its own scales, and sparse columns are counts of one kind.
    if not isinstance(template.kernel, str) or is_precomputed(template.kernel) or is_sparse(X):
        return ""
    deviations = np.sqrt(column_variances(template.build_problem(X, trials.y, trials.weights)))
    varying = np.where(deviations > 0, deviations, np.nan)
    if not deviations.any() or np.nanmax(varying) < _UNEVEN * np.nanmin(varying):
        return ""
    X = X / np.nan_to_num(varying, nan=1.0)
    axes = Grid.of(None, None, None, template, template.build_problem(X, trials.y, trials.weights)).axes
    few = {"C": axes["C"][2:5:2] or axes["C"]}
    few |= {"epsilon": [best[1].epsilon]} if best[1].epsilon is not None else {}
    few |= {"gamma": axes["gamma"][1:3] or axes["gamma"]} if "gamma" in axes else {}
    probe = replace(trials, X=X, candidates=[candidate], grids=[Grid(few)], records={})
    probe.run(probe.of_grids(), bar)
    scaled = max(probe.records, key=lambda trial: np.nan_to_num(probe.score(trial), nan=-np.inf))
    gains = probe.records[scaled]["score"] - trials.records[best]["score"]
    if not gains.mean() > gains.std() / math.sqrt(len(gains)) + TIE * abs(trials.score(best)):
        return ""
    labels = [f"column {name!r}" for name in (range(X.shape[1]) if names is None else names)]
    widest, narrowest = np.nanargmax(varying), np.nanargmin(varying)
    return (
        f"Unscaled columns lower the score of this search: {labels[widest]} varies "
        f"{varying[widest] / varying[narrowest]:,.0f} "
        f"times as much as {labels[narrowest]}. On standardised columns a short search scores "
        f"{probe.score(scaled):.3g}, and this one {trials.score(best):.3g}. Use scale=True, or AutoSVR."
    )
