"""One standard form for every formulation.

There are kernel functions f_k, and some other variables u. Row j has the residual
rⱼ = yⱼ − Σ(A_k v_k)ⱼ − (Bu)ⱼ, where v_k holds values and derivatives of f_k at some points.

    primal   min Σ (½λ_k‖f_k‖² + c_kᵀv_k) + cᵀu + Σ ℓⱼ(rⱼ)
    dual     min Σ ½λ_k a_kᵀK_k a_k + ½βᵀ(diag d)β − yᵀβ + Σ εⱼ|βⱼ|   with   Bᵀβ = c,  lower ≤ β ≤ upper

Here a_k = (A_kᵀβ − c_k) / λ_k are the coefficients of f_k, and each ℓⱼ is the loss of a row of ``Dual``. The
matrix of the quadratic term is G = Σ A_k K_k A_kᵀ / λ_k. (14) is the case A = I, B = 1, c = 0.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import EPS, Index, Mask, Matrix, Points, Vector

from ..basis import pivoted_factor
from ..dual import Dual
from ..kernels import Kernel
from ..kernels.definiteness import TestedKernel
from ..kernels.derivatives import Differentiated, Functionals
from ..kernels.features import MOST_FEATURE_ENTRIES, Monomials
from ..kernels.items import distinct_rows
from ..models import FeatureModel, KernelModel, Model

#: A CSR array.
Sparse: TypeAlias = Any
#: Up to this many explicit features, f is stated by their weights. That is far more accurate than Σβφ(x).
FEW_FEATURES = 300


@dataclass(frozen=True, eq=False)
class Part:
    """One function f_k, and the points at which it is used."""

    #: It is ``Differentiated`` if the points are ``Functionals``.
    kernel: Kernel
    points: Points
    tested: TestedKernel
    #: λ.
    weight: float
    A: Sparse
    c: Vector

    @property
    def stated_kernel(self) -> Kernel:
        return self.kernel.kernel if isinstance(self.kernel, Differentiated) else self.kernel

    @property
    def features(self) -> Monomials | None:
        return self.stated_kernel.features(self.points.shape[1])

    @cached_property
    def row_norms(self) -> Vector:
        """The most that each row can change when f changes by a function of norm 1."""
        return np.asarray(abs(self.A) @ self.tested.operator.sizes)

    def has_features(self, most: float) -> bool:
        features = self.features
        return features is not None and features.size <= min(most, MOST_FEATURE_ENTRIES / len(self.c))

    def coefficients(self, beta: Vector) -> Vector:
        """a, which is (9)."""
        return np.asarray((self.A.T @ beta - self.c) / self.weight)

    def factor(self) -> tuple[Matrix, Index]:
        """``pivoted_factor`` of K, in which derivatives of another size keep their digits."""
        K, points = self.tested.semidefinite, np.arange(len(self.c))
        sizes = np.where(K.sizes > 0, K.sizes, 1.0)
        F, pivots = pivoted_factor(K.block(points, points) / np.outer(sizes, sizes))
        return sizes[:, None] * F, pivots

    def on_distinct_points(self) -> Sparse:
        """A, with one column for equal points. ``Functionals`` are distinct already."""
        if isinstance(self.points, Functionals):
            return self.A
        first, group = distinct_rows(self.points, np.arange(len(self.c)))
        return self.A @ sparse.eye_array(len(first), format="csr")[group]

    def model(self, coef: Vector) -> KernelModel:
        used = np.flatnonzero(coef)
        return KernelModel(
            self.kernel, self.kernel.anchors(self.points, used), coef[used], 0.0, self.points.shape[1]
        )


@dataclass(frozen=True, eq=False)
class Weights:
    """A function f = w·φ whose w is among the variables u. Its values are Phi @ w."""

    features: Monomials
    Phi: Matrix
    columns: slice
    #: λ.
    weight: float

    def model(self, u: Vector) -> FeatureModel:
        return FeatureModel(self.features, np.zeros(self.features.size), u[self.columns], 0.0)


class Point(NamedTuple):
    """An answer in the standard form. ``coefs`` has a_k for each of the form's ``parts``."""

    coefs: Sequence[Vector]
    u: Vector
    beta: Vector


@dataclass(frozen=True, eq=False)
class StandardForm:
    functions: tuple[Part | Weights, ...]
    y: Vector
    dual: Dual
    B: Sparse
    c: Vector
    #: What the objective has beside the terms above.
    constant: float = 0.0

    @cached_property
    def parts(self) -> list[Part]:
        return [function for function in self.functions if isinstance(function, Part)]

    @property
    def n_rows(self) -> int:
        return len(self.y)

    @cached_property
    def is_balanced(self) -> bool:
        """Whether Bᵀβ = c says just Σβ = 0, which steps on pairs keep."""
        B = self.B
        return bool(B.shape[1] == 1 and 0 < B.nnz == B.shape[0] and np.ptp(B.data) == 0 and self.c[0] == 0)

    @property
    def with_rounded_features(self) -> list[Weights]:
        """The functions whose columns of B were computed, and so are not the exact data."""
        return [f for f in self.functions if isinstance(f, Weights) and not f.features.is_identity]

    @property
    def has_linear_terms(self) -> bool:
        return bool(self.c.any() or any(part.c.any() for part in self.parts))

    @property
    def linear_pull(self) -> float:
        """About what the functions' linear terms would gain if no row held them back."""
        return float(sum(np.sum((p.c * p.tested.operator.sizes) ** 2) / p.weight for p in self.parts))

    @cached_property
    def penalties(self) -> tuple[Index, Index]:
        """The rows that charge one variable for moving either way, and those variables."""
        B, dual = self.B, self.dual
        entries = sum((2 * np.diff(part.A.indptr) for part in self.parts), np.diff(B.indptr))
        rows = np.flatnonzero((entries == 1) & (dual.lower < 0) & (dual.upper > 0) & ~dual.hard_rows)
        return rows, B.indices[B.indptr[rows]].astype(np.intp)

    @cached_property
    def binding_rows(self) -> Index:
        """The hard rows, less those that a variable can always meet, since no other one holds it back."""
        rows = np.flatnonzero(self.dual.hard_rows)
        B = self.B[rows].tocoo()
        is_floor, is_ceiling = (self.dual.upper[rows] > 0)[B.row], (self.dual.lower[rows] < 0)[B.row]
        up, down = (np.where(side * B.data > 0, is_floor, is_ceiling) for side in (1, -1))
        is_held = (np.bincount(B.col, up, B.shape[1]) > 0) & (np.bincount(B.col, down, B.shape[1]) > 0)
        return np.delete(rows, B.row[~is_held[B.col]])

    def point(self, beta: Vector, u: Vector) -> Point:
        """With the functions that β gives."""
        return Point([part.coefficients(beta) for part in self.parts], u, beta)

    def origin(self) -> Point:
        """Where every function and variable is 0."""
        return Point(
            [np.zeros(len(part.c)) for part in self.parts], np.zeros(len(self.c)), np.zeros(self.n_rows)
        )

    def flattened(self, point: Point) -> Point:
        """With every function and β at 0."""
        u = point.u.copy()
        for function in self.functions:
            if isinstance(function, Weights):
                u[function.columns] = 0.0
        return self.origin()._replace(u=u)

    def models(self, point: Point) -> list[Model]:
        coefs = iter(point.coefs)
        return [f.model(next(coefs) if isinstance(f, Part) else point.u) for f in self.functions]

    def take(self, rows: Index | Mask) -> StandardForm:
        return self._with_parts(
            lambda part: replace(part, A=part.A[rows]),
            y=self.y[rows],
            dual=self.dual.take(rows),
            B=self.B[rows],
        )

    def with_rows(self, y: Vector, dual: Dual, B: Sparse) -> StandardForm:
        """With more rows, in which no ``Part`` occurs."""

        def lengthened(part: Part) -> Part:
            return replace(part, A=stack([part.A, sparse.csr_array((len(y), len(part.c)))]))

        return self._with_parts(
            lengthened, y=np.append(self.y, y), dual=Dual.joined(self.dual, dual), B=stack([self.B, B])
        )

    def with_columns(self, B: Sparse, c: Vector) -> StandardForm:
        return replace(
            self, B=sparse.hstack([self.B, sparse.csr_array(B)], format="csr"), c=np.append(self.c, c)
        )

    def with_weights(self, most: float = FEW_FEATURES) -> StandardForm:
        """The same problem, in which each function with up to ``most`` explicit features is ``Weights``.

        Its ½λ‖w‖² becomes one more row for each feature. The new rows and variables come last.
        """
        form = self
        for place in range(len(self.functions)):
            part = form.functions[place]
            if (
                isinstance(part, Part)
                and part.features
                and part.has_features(most if part.weight else np.inf)
            ):
                size, start = part.features.size, len(form.c)
                Phi = Functionals.of(part.points).features(part.features)
                weights = Weights(part.features, Phi, slice(start, start + size), part.weight)
                form = replace(
                    form, functions=(*form.functions[:place], weights, *form.functions[place + 1 :])
                )
                B = part.A @ Phi
                # What cancels, as a constant feature does in a difference, must be exactly 0.
                B[np.abs(B) <= 8 * EPS * (abs(part.A) @ np.abs(Phi))] = 0.0
                form = form.with_columns(B, part.c @ Phi)
                if part.weight:
                    squares = Dual.filled(size, -np.inf, np.inf, diagonal=1 / part.weight)
                    form = form.with_rows(
                        np.zeros(size), squares, sparse.eye_array(size, start + size, k=start)
                    )
        return form

    def rescaled(self, rows: Vector, origin: Vector, objective: float) -> StandardForm:
        """With each residual times its entry of ``rows``, u less ``origin``, and the objective divided.

        The original β is ``objective * rows`` times the new one. The functions stay as they are.
        """
        dual, unit, factors = self.dual, objective * rows, sparse.diags_array(rows)
        return self._with_parts(
            lambda part: replace(
                part, weight=part.weight / objective, A=(factors @ part.A).tocsr(), c=part.c / objective
            ),
            y=rows * (self.y - self.B @ origin),
            dual=Dual(
                dual.lower / unit, dual.upper / unit, dual.epsilon * rows, dual.diagonal * unit * rows, np.inf
            ),
            B=(factors @ self.B).tocsr(),
            c=self.c / objective,
            constant=(self.constant + float(self.c @ origin)) / objective,
        )

    def without_linear_terms(self) -> StandardForm:
        return self._with_parts(lambda part: replace(part, c=0 * part.c), c=0 * self.c)

    def with_kernels(self, change: Callable[[TestedKernel], TestedKernel]) -> StandardForm:
        return self._with_parts(lambda part: replace(part, tested=change(part.tested)))

    def _with_parts(self, change: Any, **fields: Any) -> StandardForm:
        functions = tuple(change(f) if isinstance(f, Part) else f for f in self.functions)
        return replace(self, functions=functions, **fields)


def stack(blocks: Sequence[Any]) -> Sparse:
    """One above the other."""
    return sparse.vstack([sparse.csr_array(block) for block in blocks], format="csr")
