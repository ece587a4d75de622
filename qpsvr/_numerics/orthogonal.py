"""Orthogonal factorisations a panel at a time, so that a time limit or Ctrl-C can end them.

One call of LAPACK on a few thousand columns takes many seconds, and ignores both.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import lapack, qr

from .arrays import Matrix

_PANEL = 192


def triangle(A: Matrix, checkpoint: Callable[[], object]) -> Matrix:
    """The R of A = QR. ``checkpoint`` is called between panels, and may raise."""
    R = np.zeros((min(A.shape), A.shape[1]))
    for start in range(0, len(R), _PANEL):
        checkpoint()
        reflectors, corner = qr(A[:, :_PANEL], mode="raw", check_finite=False)
        done, width = corner.shape
        A = _reflected(reflectors, A[:, width:], side="L", trans="T")
        R[start : start + done, start:], A = np.hstack([corner, A[:done]]), A[done:]
    return R


def principal_axes(A: Matrix, checkpoint: Callable[[], object]) -> Matrix:
    """Orthonormal V that spans the rows of A, such that AV has unequal but well-separated columns.

    For one panel these are the right singular vectors. Otherwise each panel is the span of random mixes of
    what is left of the rows, which is nearly that of the largest singular vectors still to come.
    """
    random, rank, panels = np.random.default_rng(0), min(A.shape), []
    for _ in range((rank - 1) // _PANEL):
        checkpoint()
        reflectors, _ = qr(A.T @ random.normal(size=(len(A), _PANEL)), mode="raw", check_finite=False)
        A = _reflected(reflectors, A, side="R", trans="N")
        panels.append((reflectors, _singular_axes(A[:, :_PANEL])))
        A, rank = A[:, _PANEL:], rank - _PANEL
    if min(A.shape) > rank:  # Only that many directions are left in these rows and columns.
        span = np.linalg.qr(A.T @ random.normal(size=(len(A), min(rank + 16, A.shape[1]))))[0]
        V = (span @ _singular_axes(A @ span))[:, :rank]
    else:
        V = _singular_axes(A)
    for reflectors, turn in reversed(panels):
        checkpoint()
        grown = np.zeros((len(V) + _PANEL, V.shape[1] + _PANEL), order="F")
        grown[:_PANEL, :_PANEL], grown[_PANEL:, _PANEL:] = turn, V
        V = _reflected(reflectors, grown, side="L", trans="N")
    return np.asarray(V)


def _singular_axes(A: Matrix) -> Matrix:
    return np.asarray(np.linalg.svd(A, full_matrices=False)[2].T)


def _reflected(reflectors: Any, A: Matrix, side: str, trans: str) -> Matrix:
    """A with the Q of a raw QR factorisation applied on one side."""
    if A.size == 0:
        return A
    vectors, scales = reflectors
    return np.asarray(
        lapack.dormqr(side, trans, vectors[:, : len(scales)], scales, A, 128 * max(*A.shape, 64))[0]
    )
