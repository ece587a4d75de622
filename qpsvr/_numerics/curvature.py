"""How far below 0 the curvature δᵀKδ / δᵀδ of a matrix can go, if δ is free or must have normal·δ = 0."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import numpy as np
from scipy.linalg import orth

from .arrays import Index, Matrix, Vector
from .cholesky import Cholesky
from .threads import pieces

#: Lanczos takes this many vectors at a time, since a pass over a large matrix costs as much as for one.
_LANCZOS_WIDTH, _LANCZOS_PASSES = 8, 16
_NEIGHBOURS = 8


class ShiftTest:
    """Tests whether a symmetric K is definite once its diagonal is raised. That takes half of K's memory."""

    def __init__(self, K: Matrix) -> None:
        self._K = K

    def balance(self, normals: Matrix) -> None:
        """From now on, test only the directions at right angles to these columns. That changes K."""
        lengths = np.linalg.norm(normals, axis=0)
        K, U = self._K, orth(normals / np.where(lengths > 0, lengths, 1))
        # (I − UUᵀ)K(I − UUᵀ) + UUᵀ is K − UWᵀ − WUᵀ. The last term keeps U itself from failing.
        KU = K @ U
        W = KU - U @ (U.T @ KU + np.eye(U.shape[1])) / 2
        for rows in pieces(len(K), 128):
            K[rows] -= U[rows] @ W.T + W[rows] @ U.T

    def passes(self, shift: float) -> bool:
        return Cholesky.of(self._K, shift) is not None

    def least_shift(self, fails: float, passes: float) -> float:
        """A shift that passes and is at most twice the least, given one that fails and one that passes."""
        while passes > 2 * fails:
            shift = math.sqrt(fails) * math.sqrt(passes)
            fails, passes = (fails, shift) if self.passes(shift) else (shift, passes)
        return passes


def least_curvatures(times: Callable[[Matrix], Matrix], normal: Vector) -> Vector:
    """The least curvature that block Lanczos steps find: in any direction, and in one with normal·δ = 0.

    ``times`` multiplies K by some columns. The true least curvatures may be lower still.
    """
    size = len(normal)  # With it as the first basis vector, all the others are at right angles to it.
    basis = np.empty((size, 1 + _LANCZOS_WIDTH * _LANCZOS_PASSES))
    products, known = np.empty_like(basis), 1 + _LANCZOS_WIDTH
    start = np.column_stack([normal, np.random.default_rng(0).normal(size=(size, _LANCZOS_WIDTH))])
    basis[:, :known] = np.linalg.qr(start)[0]
    products[:, :known] = times(basis[:, :known])
    while known < basis.shape[1]:
        block = products[:, known - _LANCZOS_WIDTH : known]
        for _ in range(3):  # Where K has a low rank, only rounding is left after the first time.
            block = np.linalg.qr(block - basis[:, :known] @ (basis[:, :known].T @ block))[0]
        new = slice(known, known := known + _LANCZOS_WIDTH)
        basis[:, new], products[:, new] = block, times(block)
    projected = basis.T @ products
    return np.array([np.linalg.eigvalsh(part)[0] for part in (projected, projected[1:, 1:])])


def least_local_curvatures(
    bands: Iterable[Matrix], picked: Callable[[Index, Index], Vector], diagonal: Vector, normal: Vector
) -> Vector:
    """``least_curvatures`` on each row and its nearest others, where a wrong entry is too small for those.

    ``bands`` gives all the rows of K, and ``picked`` the entries at pairs of indices.
    """
    least = np.full(2, np.inf)
    for band in bands:
        near = np.argpartition(diagonal - 2 * band, _NEIGHBOURS, axis=1)[:, :_NEIGHBOURS]
        i, j = np.broadcast_arrays(near[:, :, None], near[:, None, :])
        blocks = picked(i.ravel(), j.ravel()).reshape(i.shape)
        u = normal[near] / np.linalg.norm(normal[near], axis=1, keepdims=True)
        across = np.eye(_NEIGHBOURS) - u[:, :, None] * u[:, None, :]
        least = np.minimum(
            least, [np.linalg.eigvalsh(each).min() for each in (blocks, across @ blocks @ across)]
        )
    return least
