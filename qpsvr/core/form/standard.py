"""One standard form for every formulation.

There are kernel functions f_k, and some other variables u. Row j has the residual
rⱼ = yⱼ − Σ(A_k v_k)ⱼ − (Bu)ⱼ, where v_k holds values and derivatives of f_k at some points.

    primal   min Σ (½λ_k‖f_k‖² + c_kᵀv_k) + cᵀu + Σ ℓⱼ(rⱼ)
    dual     min Σ ½λ_k a_kᵀK_k a_k + ½βᵀ(diag d)β − yᵀβ + Σ εⱼ|βⱼ|   with   Bᵀβ = c,  lower ≤ β ≤ upper

Here a_k = (A_kᵀβ − c_k) / λ_k are the coefficients of f_k, and each ℓⱼ is the loss of a row of ``RowLosses``.
The matrix of the quadratic term is G = Σ A_k K_k A_kᵀ / λ_k. (14) is the case A = I, B = 1, c = 0.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import EPS, Index, Mask, Matrix, Points, Vector

from ..basis import Basis, FactorBasis, FeatureBasis, few_features, pivoted_factor
from ..kernels import Kernel
from ..kernels.definiteness import TestedKernel
from ..kernels.derivatives import Differentiated, Functionals
from ..kernels.features import MOST_FEATURE_ENTRIES, Monomials
from ..kernels.items import distinct_rows
from ..models import FeatureModel, KernelModel, Model
from ..row_losses import RowLosses, middle
from .scale import Scale

#: A CSR array.
Sparse: TypeAlias = Any
#: Up to this many explicit features, f is stated by their weights. That is far more accurate than Σβφ(x).
FEW_FEATURES = 300
#: What passes from row to row is followed this far. A recurrence would otherwise take a pass for each step.
MOST_LAYERS = 12
#: A function, as its coefficients on the points of a ``Part``, or as a model whose offset is 0.
Fit: TypeAlias = Vector | Model


@lru_cache(maxsize=4)
def identity(size: int) -> Sparse:
    """Making a sparse array takes a noticeable share of a small fit, so this one is shared."""
    return sparse.eye_array(size, format="csr")


@lru_cache(maxsize=4)
def ones(rows: int, columns: int) -> Sparse:
    """Shared like ``identity``."""
    return sparse.csr_array(np.ones((rows, columns)))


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
    #: Whether f counts only as f + b. Its features may then be centred, which keeps their digits.
    has_intercept: bool = False

    @cached_property
    def is_identity(self) -> bool:
        """Whether A = I."""
        A, size = self.A, len(self.c)
        return A.shape[0] == size == A.nnz and (A is identity(size) or not (identity(size) != A).nnz)

    @cached_property
    def _abs_A(self) -> Sparse:
        return abs(self.A)

    @cached_property
    def _A_transposed(self) -> Sparse:
        return self.A.T

    def in_rows(self, values: Vector) -> Vector:
        """A @ values. Even the identity takes a noticeable share of a small fit as a sparse array."""
        return values if self.is_identity else np.asarray(self.A @ values)

    def sizes_in_rows(self, sizes: Vector) -> Vector:
        """|A| @ sizes."""
        return sizes if self.is_identity else np.asarray(self._abs_A @ sizes)

    @property
    def stated_kernel(self) -> Kernel:
        return self.kernel.kernel if isinstance(self.kernel, Differentiated) else self.kernel

    @property
    def features(self) -> Monomials | None:
        return self.stated_kernel.features(self.points.shape[1])

    @cached_property
    def row_norms(self) -> Vector:
        """The most that each row can change when f changes by a function of norm 1."""
        return self.sizes_in_rows(self.tested.operator.sizes)

    def has_features(self, most: float) -> bool:
        features = self.features
        return features is not None and features.size <= min(most, MOST_FEATURE_ENTRIES / len(self.c))

    def coefficients(self, beta: Vector) -> Vector:
        """a, which is (9)."""
        return np.asarray(((beta if self.is_identity else self._A_transposed @ beta) - self.c) / self.weight)

    def values(self, f: Fit) -> Vector:
        return f.variation(self.points) if isinstance(f, Model) else self.tested.operator @ f

    def factor(self) -> tuple[Matrix, Index]:
        """``pivoted_factor`` of K, in which derivatives of another size keep their digits."""
        K, points = self.tested.semidefinite, np.arange(len(self.c))
        sizes = np.where(K.sizes > 0, K.sizes, 1.0)
        noise = self.tested.typical_shift / float(np.median(sizes)) ** 2
        F, pivots = pivoted_factor(K.block(points, points) / np.outer(sizes, sizes), noise)
        return sizes[:, None] * F, pivots

    def basis(self) -> Basis:
        if features := few_features(self.kernel, self.points):
            return FeatureBasis.of(features, self.points, self.tested.rows if self.has_intercept else None)
        return FactorBasis.of(self.kernel, self.points, self.tested.plain)

    def on_distinct_points(self) -> Sparse:
        """A, with one column for equal points. ``Functionals`` are distinct already."""
        if isinstance(self.points, Functionals):
            return self.A
        first, group = distinct_rows(self.points, np.arange(len(self.c)))
        return self.A @ sparse.eye_array(len(first), format="csr")[group]

    def model(self, f: Fit) -> Model:
        if isinstance(f, Model):
            return f
        used = np.flatnonzero(f)
        return KernelModel(
            self.kernel, self.kernel.anchors(self.points, used), f[used], 0.0, self.points.shape[1]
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
    """An answer in the standard form."""

    beta: Vector
    u: Vector
    #: The function of each of the form's ``parts``, unless they are those that (9) gives for β.
    own: Sequence[Fit] | None = None

    def times(self, factor: float) -> Point:
        return Point(factor * self.beta, factor * self.u, self.own and [_times(f, factor) for f in self.own])


@dataclass(frozen=True, eq=False)
class StandardForm:
    functions: tuple[Part | Weights, ...]
    y: Vector
    dual: RowLosses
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
        return bool(
            B.shape[1] == 1 and 0 < B.nnz == B.shape[0] and (B.data == B.data[0]).all() and self.c[0] == 0
        )

    @cached_property
    def is_plain(self) -> bool:
        """Whether it has the shape of (4) or (5): one row for each value of one function, and at most a b."""
        if (
            len(self.functions) != 1
            or not (self.parts and self.parts[0].is_identity)
            or self.parts[0].c.any()
        ):
            return False
        dual = self.dual
        if dual.is_hard and not (dual.hard_rows & (dual.upper == -dual.lower))[dual.counted].all():
            return False
        return not len(self.c) or bool(self.is_balanced and self.B.data[0] == 1)

    @cached_property
    def abs_B(self) -> Sparse:
        return self.B if self.is_plain else abs(self.B)

    def in_rows(self, u: Vector) -> Vector:
        """B @ u."""
        return np.full(self.n_rows, u[0] if len(u) else 0.0) if self.is_plain else np.asarray(self.B @ u)

    @cached_property
    def curvatures(self) -> Vector:
        """The most that each Gⱼⱼ can be."""
        return np.asarray(
            sum((part.row_norms**2 / part.weight for part in self.parts), np.zeros(self.n_rows))
        )

    @cached_property
    def scale(self) -> Scale:
        curvatures = self.curvatures
        for f in self.functions:
            if isinstance(f, Weights) and f.weight:
                curvatures = curvatures + self.B[:, f.columns].power(2).sum(axis=1) / f.weight
        # The scale is set by the losses. If there are none, it is set by the constraints.
        dual, rows = self.dual, self.with_targets
        choices = () if self.is_plain else (rows & ~dual.hard_rows, rows & (dual.upper == -dual.lower))
        rows = next((choice for choice in choices if choice.any()), rows)
        return Scale.of(self.y, dual, rows, curvatures, self.has_offset)

    @property
    def has_offset(self) -> bool:
        return len(self.c) > 0 and (self.is_plain or len(self.c) > len(np.unique(self.penalties[1])))

    @property
    def value_counts(self) -> Index:
        """How many values of functions each row has."""
        return sum((np.diff(part.A.indptr) for part in self.parts), np.zeros(self.n_rows, np.intp))

    @cached_property
    def with_targets(self) -> Mask:
        """The rows of the losses and constraints, without the penalties."""
        rows = self.dual.counted
        if self.is_plain or self.y.all():
            return rows
        # A row with y = 0 has a target too, if a row with another y has as many values and as many variables.
        kinds = self.value_counts * (len(self.c) + 1) + np.diff(self.B.indptr)
        return rows & np.isin(kinds, kinds[rows & (self.y != 0)])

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
    def single_rows(self) -> Index:
        """The rows that have one variable and nothing else."""
        return np.flatnonzero(
            sum((2 * np.diff(part.A.indptr) for part in self.parts), np.diff(self.B.indptr)) == 1
        )

    @cached_property
    def resting_beta(self) -> Vector | None:
        """The β which shows that no term of the objective is below 0, or ``None`` if one may be.

        It is 0, except where a row such as ε ≥ 0 keeps a linear term from being negative.
        """
        beta, B, dual = np.zeros(self.n_rows), self.B, self.dual
        if not self.c.any() or any(part.c.any() for part in self.parts):
            return None if self.has_linear_terms else beta
        rows = self.single_rows
        rows = rows[
            (dual.hard_rows & (self.y == 0) & (dual.epsilon == 0))[rows] & (B.data[B.indptr[rows]] != 0)
        ]
        wanted = self.c[B.indices[B.indptr[rows]]] / B.data[B.indptr[rows]]
        fits = (dual.lower[rows] <= wanted) & (wanted <= dual.upper[rows])
        columns, first = np.unique(B.indices[B.indptr[rows[fits]]], return_index=True)
        beta[rows[fits][first]] = wanted[fits][first]
        return None if np.delete(self.c, columns).any() else beta

    @cached_property
    def penalties(self) -> tuple[Index, Index]:
        """The rows that charge one variable for moving either way, and those variables."""
        B, dual, rows = self.B, self.dual, self.single_rows
        rows = rows[((dual.lower < 0) & (dual.upper > 0) & ~dual.hard_rows)[rows]]
        return rows, B.indices[B.indptr[rows]].astype(np.intp)

    @cached_property
    def binding_rows(self) -> Index:
        """The hard rows, less those that a variable can always meet, since no other one holds it back."""
        B, is_left = self.B.tocoo(), self.dual.hard_rows.copy()
        is_floor, is_ceiling = (self.dual.upper > 0)[B.row], (self.dual.lower < 0)[B.row]
        pushes = [np.where(side * B.data > 0, is_floor, is_ceiling) for side in (1, -1)]
        for _ in range(MOST_LAYERS):
            counted = is_left[B.row]
            up, down = (np.bincount(B.col[counted & each], minlength=B.shape[1]) > 0 for each in pushes)
            if not len(met := B.row[counted & ~(up & down)[B.col]]):
                break
            is_left[met] = False
        return np.flatnonzero(is_left)

    def fits(self, point: Point) -> Sequence[Fit]:
        """The function of each of the ``parts``."""
        return [part.coefficients(point.beta) for part in self.parts] if point.own is None else point.own

    def fitted(self, point: Point) -> Vector:
        """y − r."""
        pairs = zip(self.parts, self.fits(point), strict=True)
        return np.asarray(sum((part.in_rows(part.values(f)) for part, f in pairs), self.in_rows(point.u)))

    def origin(self) -> Point:
        """Where every function and variable is 0."""
        return Point(np.zeros(self.n_rows), np.zeros(len(self.c)), [np.zeros(len(p.c)) for p in self.parts])

    def with_best_intercept(self, point: Point) -> Point:
        """For a plain form: the same f, with the middle of the b that are optimal for it."""
        if not len(self.c):
            return point
        errors = self.y - self.parts[0].values(self.fits(point)[0])
        return point._replace(u=np.array([middle(self.dual.intercept_interval(errors))]))

    def flattened(self, point: Point) -> Point:
        """With every function and β at 0."""
        u = point.u.copy()
        for function in self.functions:
            if isinstance(function, Weights):
                u[function.columns] = 0.0
        return self.origin()._replace(u=u)

    def models(self, point: Point) -> list[Model]:
        fits = iter(self.fits(point))
        return [f.model(next(fits)) if isinstance(f, Part) else f.model(point.u) for f in self.functions]

    def centred(self, origin: Vector) -> StandardForm:
        """With u measured from ``origin``."""
        form = replace(self, y=self.y - self.in_rows(origin), constant=self.constant + float(self.c @ origin))
        if self.is_plain:  # Finding these again would take a twentieth of a small fit.
            scale = replace(self.scale, centre=self.scale.centre - float(origin.sum()))
            vars(form).update(is_plain=True, is_balanced=self.is_balanced, scale=scale)
        return form

    def take(self, rows: Index | Mask) -> StandardForm:
        return self.with_parts(
            lambda part: replace(part, A=part.A[rows]),
            y=self.y[rows],
            dual=self.dual.take(rows),
            B=self.B[rows],
        )

    def with_rows(self, y: Vector, dual: RowLosses, B: Sparse) -> StandardForm:
        """With more rows, in which no ``Part`` occurs."""

        def lengthened(part: Part) -> Part:
            return replace(part, A=stack([part.A, sparse.csr_array((len(y), len(part.c)))]))

        return self.with_parts(
            lengthened, y=np.append(self.y, y), dual=RowLosses.joined(self.dual, dual), B=stack([self.B, B])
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
                    squares = RowLosses.filled(size, -np.inf, np.inf, diagonal=1 / part.weight)
                    form = form.with_rows(
                        np.zeros(size), squares, sparse.eye_array(size, start + size, k=start)
                    )
        return form

    def without_linear_terms(self) -> StandardForm:
        return self.with_parts(lambda part: replace(part, c=0 * part.c), c=0 * self.c)

    def with_kernels(self, change: Callable[[TestedKernel], TestedKernel]) -> StandardForm:
        return self.with_parts(lambda part: replace(part, tested=change(part.tested)))

    def with_parts(self, change: Callable[[Part], Part], **fields: Any) -> StandardForm:
        functions = tuple(change(f) if isinstance(f, Part) else f for f in self.functions)
        return replace(self, functions=functions, **fields)


def _times(f: Fit, factor: float) -> Fit:
    if isinstance(f, FeatureModel):
        return replace(f, w=factor * f.w)
    return replace(f, coef=factor * f.coef) if isinstance(f, KernelModel) else factor * np.asarray(f)


def stack(blocks: Sequence[Any]) -> Sparse:
    """One above the other."""
    return sparse.vstack([sparse.csr_array(block) for block in blocks], format="csr")
