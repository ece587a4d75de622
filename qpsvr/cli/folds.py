"""How the commands split the rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold, TimeSeriesSplit

from qpsvr.core.validation import as_weights
from qpsvr.tables import Dataset
from qpsvr.tuning.dependence import copies_in

from .options import Splitting
from .output import say


def with_copies_as_groups(data: Dataset) -> Dataset:
    """For shuffled folds, in which a row's copy would otherwise give its target away."""
    if data.groups is not None:
        return data
    copies = copies_in(data.X, data.y, as_weights(data.weights, len(data.y)))
    if copies is not None:
        say("Many rows have an exact copy. The copies of a row are one group, and stay in one fold.")
    return replace(data, groups=copies)


def splitter_for(data: Dataset, splitting: Splitting, by_class: bool = False) -> Any:
    """It says how the rows are split."""
    things, count = ("rows", len(data.y)) if data.groups is None else ("groups", len(set(data.groups)))
    if splitting.folds + splitting.time_order > count:
        raise ValueError(f"{count} {things} are too few for {splitting.folds} folds. Lower --folds.")
    if splitting.time_order:
        say(f"Folds: {splitting.folds}, each tested on the rows that follow its training rows.")
        return TimeSeriesSplit(splitting.folds)
    say(f"Folds: {splitting.folds}, of shuffled {things} (seed {splitting.seed}).")
    kinds = (KFold, StratifiedKFold) if data.groups is None else (GroupKFold, StratifiedGroupKFold)
    return kinds[by_class](splitting.folds, shuffle=True, random_state=splitting.seed)
