"""Quantiles that are one of the values, so that none is ever halfway to a far-out value."""

from __future__ import annotations

from .arrays import Vector


def ranked(values: Vector, rank: int) -> float:
    """The value with this many below it."""
    (own := values.copy()).partition(rank)
    return float(own[rank])


def median(values: Vector) -> float:
    """The lower of the middle two."""
    return ranked(values, (len(values) - 1) // 2)


def upper_decile(values: Vector) -> float:
    return ranked(values, 9 * (len(values) - 1) // 10)
