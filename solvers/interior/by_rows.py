"""Newton's equations where G is dense and M is sparse. The dense part has one row for each distinct row of G.

Where rows share their values of f, as a tube's two edges do, G is SĜSᵀ. Then γ = Sᵀβ and v = Ĝγ are unknowns
too, and only γ meets Ĝ. A linear kernel's features are columns of M.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import Index, Matrix, Vector
from qpsvr._numerics.quasidefinite import Quasidefinite
from qpsvr.core.form.gram import gram
from qpsvr.core.form.standard import Fit, Part, Point, Sparse, StandardForm
from qpsvr.core.kernels.derivatives import Functionals
from qpsvr.core.kernels.features import Monomials
from qpsvr.core.models import FeatureModel

from .equations import REGULARISATION, Change, Equations, Solve

#: The share of the regularisation that is also taken of Gⱼⱼ, which is a few roundings.
_OF_CURVATURE = 1e-3
#: A regularisation beyond this share is used only where the matrix cannot be factored otherwise.
_AMPLE = 1e-7


class ByRows(Equations):
    """Making it costs no kernel entries, and shows what ``matrix`` will cost."""

    def __init__(self, form: StandardForm) -> None:
        super().__init__(form)
        form = form if self.rows is None else form.take(self.rows)
        linear = [p.A @ sparse.csr_array(p.points) / math.sqrt(p.weight) for p in form.parts if is_linear(p)]
        self._Phi = sparse.hstack([sparse.csr_array((form.n_rows, 0)), *linear], format="csr")
        self._B, self._M = form.B, (M := sparse.hstack([self._Phi, form.B], format="csr"))
        self.n_weights, self.c = self._Phi.shape[1], np.append(np.zeros(self._Phi.shape[1]), form.c)
        self._M_squared = M.power(2).T.tocsr()
        self.squares = self._M_squared.sum(axis=1)
        self.squares[self.squares == 0] = 1.0
        self._curvatures, self.mean_square = form.curvatures, float(form.curvatures.mean())
        self._lambdas, self._share = 1.0 * (np.arange(M.shape[1]) < self.n_weights), REGULARISATION

        first, self._S = distinct_values(form)
        self._distinct = replace(form, functions=tuple(p for p in form.parts if not is_linear(p))).take(first)
        self._M_transposed, self._S_transposed = M.T.tocsr(), self._S.T.tocsr()
        S, is_pivot = self._S, np.append(~form.dual.is_equality, self._lambdas > 0)
        if S.nnz > len(first):
            minus = -sparse.eye_array(len(first))
            links = sparse.block_array(
                [
                    [None, M, S, None],
                    [M.T, None, None, None],
                    [S.T, None, None, minus],
                    [None, None, minus, None],
                ]
            )
            self._order, is_pivot = np.arange(links.shape[0]), np.pad(is_pivot, (0, 2 * len(first)))
        else:
            links = sparse.block_array([[None, M], [M.T, None]])
            self._order = np.append(np.delete(np.arange(links.shape[0]), first), first)
        self.matrix = Quasidefinite(
            links.tocsr()[self._order][:, self._order], is_pivot[self._order], len(first)
        )

    @cached_property
    def _G(self) -> Matrix:
        rows = np.arange(self._distinct.n_rows)
        return gram(self._distinct).block(rows, rows) if len(rows) else np.zeros((0, 0))

    def functions(self, beta: Vector, x: Vector) -> Vector:
        return np.asarray(self._S @ (self._G @ (self._S_transposed @ beta)) + self._Phi @ x[: self.n_weights])

    def variables(self, x: Vector) -> Vector:
        return np.asarray(self._B @ self.u(x))

    def pulls(self, beta: Vector) -> Vector:
        return np.asarray(self._M_transposed @ beta)

    def factor(self, D: Vector, natural: float) -> Solve:
        return self.refined(self._regularised(D, natural), D, natural)

    def _regularised(self, D: Vector, natural: float) -> Iterator[Solve]:
        """Solves with ever more regularisation. The later steps keep what was needed."""
        (n, m), order = self._M.shape, self._order
        # A variable whose rows all yield easily must stay free to move as far as they ask.
        stiffness = self._M_squared @ (1 / (D + n * natural))
        stiffness[stiffness == 0] = 1 / natural
        while self._share <= 1:
            rows = np.maximum(D, self._share * (natural + _OF_CURVATURE * self._curvatures))
            columns = self._lambdas + self._share * stiffness
            diagonal = np.concatenate([rows, -columns, np.repeat([-0.0, 0.0], (len(order) - n - m) // 2)])
            if roughly := self.matrix.factor(diagonal[order], self._G):
                yield partial(self._solve, roughly)
                # Beside a kernel it is G that defeats refinement, and more would only blur the answer.
                if len(self._G) or self._share > _AMPLE:
                    return
            self._share *= 10
        raise FloatingPointError("The matrix cannot be factored.")

    def _solve(self, roughly: Callable[[Vector], Vector], h: Vector, e: Vector) -> Change:
        (n, m), z = self._M.shape, np.zeros(len(self._order))
        z[:n], z[n : n + m] = h, -e
        z[self._order] = roughly(z[self._order])
        beta, x = z[:n], z[n : n + m]
        return Change(x, beta, self.fitted(beta, x))

    def u(self, x: Vector) -> Vector:
        return x[self.n_weights :]

    def point(self, beta: Vector, x: Vector) -> Point:
        beta, parts = self.of_all_rows(beta), self.form.parts
        own: list[Fit] = []
        for part in parts:
            if is_linear(part):
                w, x = np.split(x, [part.points.shape[1]])
                own.append(FeatureModel(Monomials(len(w)), np.zeros(len(w)), w / math.sqrt(part.weight), 0.0))
            else:
                own.append(part.coefficients(beta))
        return Point(beta, x, own if self.n_weights else None)


def is_linear(part: Part) -> bool:
    """Whether its points serve as its features."""
    features = None if isinstance(part.points, Functionals) or part.c.any() else part.features
    return features is not None and features.is_identity


def distinct_values(form: StandardForm) -> tuple[Index, Sparse]:
    """One of each set of rows whose parts of G are multiples of each other, and the S that gives them all."""
    own = (part.A for part in form.parts if not is_linear(part))
    A = sparse.hstack([sparse.csr_array((form.n_rows, 0)), *own], format="csr")
    A.eliminate_zeros()
    A.sort_indices()
    rows = np.flatnonzero(counts := np.diff(A.indptr))
    leading = A.data[A.indptr[rows]]
    A.data = A.data / np.repeat(leading, counts[rows])
    # Only equal rows agree in two random projections.
    keys = (A @ np.random.default_rng(0).random((A.shape[1], 2)))[rows] @ [1, 1j]
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    S = sparse.csr_array((leading / leading[first][group], (rows, group)), shape=(form.n_rows, len(first)))
    return rows[first], S
