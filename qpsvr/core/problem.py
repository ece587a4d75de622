"""One problem, stated once for every solver."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import Matrix, Points, Vector, dense, frozen
from qpsvr._numerics.threads import using_threads

from .basis import Basis, FactorBasis, FeatureBasis, few_features
from .constraints import Constraint, Inequalities
from .form.scale import Scale
from .form.standard import Part, StandardForm, identity, ones, stack
from .kernels import Kernel, Precomputed, as_kernel
from .kernels.definiteness import DEFAULT_MEMORY, TestedKernel, examine
from .kernels.features import Monomials
from .kernels.items import Items, joined, numbers_in
from .kernels.symmetry import symmetrise
from .losses import EpsilonInsensitive, Loss
from .models import KernelModel
from .qp_matrices import QPMatrices, dual_matrices, primal_matrices
from .row_losses import DualBox, RowLosses
from .validation import as_flag, as_number, as_points, as_vector, as_weights

_DEFAULT_LOSS = EpsilonInsensitive()
#: The most rows whose whole kernel matrix the plain path holds.
PLAIN_ROWS = 4000
#: Each row adds several variables and constraints, however few the explicit features.
_PLAIN_FEATURE_ROWS = 200_000


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Problem:
    """min ½‖w‖² + ΣCᵢℓ(yᵢ − f(xᵢ)) over f(x) = w·φ(x) + b, where Cᵢ = C·sample_weightᵢ.

    With the default loss this is (5). ``X`` is dense or sparse, and ``kernel`` is a ``Kernel`` or any
    function k(A, B), whose X may be a list of anything. The input is copied, and a ``ValueError`` names
    whatever is wrong with it. A row of weight 0 plays no part. ``fit_intercept=False`` drops b, and with it
    Σβ = 0. ``constraints`` restrict the shape of f, as ``Monotone`` does.
    """

    X: Points
    y: Vector
    kernel: Kernel
    loss: Loss
    C: float
    sample_weight: Vector
    fit_intercept: bool
    constraints: tuple[Constraint, ...]
    #: Cᵢ.
    cost: Vector
    #: The loss's part of the dual, or ``None`` where the loss states only its primal.
    dual: RowLosses | None
    #: k(xᵢ, xᵢ).
    kernel_diagonal: Vector
    #: What the copies that ``replace`` makes need compute only once.
    _shared: dict[str, tuple[Points, TestedKernel]]

    def __init__(
        self,
        X: Any,
        y: Any,
        kernel: Any,
        loss: Loss = _DEFAULT_LOSS,
        C: float = 1.0,
        *,
        sample_weight: Any = None,
        fit_intercept: bool = True,
        constraints: Iterable[Constraint] = (),
    ) -> None:
        kernel = as_kernel(kernel)
        X = kernel.read(X)
        if isinstance(kernel, Precomputed):
            with using_threads():
                symmetrise(X)
        weights = as_weights(sample_weight, X.shape[0])
        vars(self).update(
            X=frozen(X) if isinstance(X, np.ndarray) else X,
            kernel=kernel,
            sample_weight=frozen(weights),
            fit_intercept=as_flag(fit_intercept, "fit_intercept"),
            _shared={},
        )
        self._set_constraints(constraints)
        self._set_objective(y, loss, C)
        diagonal = kernel.diagonal(X)
        _check_call(kernel, X)
        if not np.isfinite(diagonal).all():
            if isinstance(X, np.ndarray):
                as_points(X)  # A function is given X unchecked, so this may be the cause.
            raise ValueError(
                f"The kernel overflows: k(x, x) is not finite in row {np.argmin(np.isfinite(diagonal))}. "
                "Standardise X, or lower gamma or the degree."
            )
        vars(self).update(kernel_diagonal=frozen(diagonal))

    def _set_constraints(self, constraints: Iterable[Constraint]) -> None:
        constraints = tuple(constraints) if isinstance(constraints, Iterable) else (constraints,)
        for constraint in constraints:
            if not isinstance(constraint, Constraint):
                raise ValueError(f"constraints must be such as Monotone(points), not {constraint!r}.")
            self.as_new_points(constraint.points)
        vars(self).update(constraints=constraints)

    def as_new_points(self, points: Any) -> Matrix:
        """Checked points at which to constrain f. Raises ``ValueError`` if the kernel cannot reach them."""
        if isinstance(self.kernel, Precomputed):
            raise ValueError("A precomputed kernel is not known between new points. Pass the kernel itself.")
        if isinstance(self.X, Items) and numbers_in(self.X) is None:
            raise ValueError("f can be constrained at new points only if X is a table of numbers.")
        checked = dense(as_points(points, "points"))
        if checked.shape[1] != self.X.shape[1]:
            raise ValueError(f"points has {checked.shape[1]} columns, but X has {self.X.shape[1]}.")
        if not np.isfinite(self.kernel.diagonal(checked)).all():
            raise ValueError("The kernel overflows: k(x, x) is not finite at one of the points.")
        return checked

    def _set_objective(self, y: Any, loss: Loss, C: float) -> None:
        y, C = frozen(as_vector(y, "y", self.X.shape[0])), as_number(C, "C", above=0)
        if not isinstance(loss, Loss):
            raise ValueError(f"loss must be a loss such as EpsilonInsensitive(epsilon=0.1), not {loss!r}.")
        loss.check_targets(y)
        if not math.isfinite(C * float(self.sample_weight.max())):
            raise ValueError("C times sample_weight overflows float64. Use HardTube for an infinite C.")
        cost = frozen(C * self.sample_weight)
        if not cost.any():
            raise ValueError("C times sample_weight underflows to 0 in every row. Raise C or the weights.")
        box = loss.dual_box(cost, y)
        vars(self).update(
            y=y, loss=loss, C=C, cost=cost, dual=None if box is None else RowLosses.of(box, cost)
        )
        for outdated in "scale", "form":
            vars(self).pop(outdated, None)

    def replace(self, *, y: Any = None, loss: Loss | None = None, C: float | None = None) -> Problem:
        """The problem with other targets, loss or C. It shares this one's points and their checks."""
        other = copy.copy(self)
        loss = self.loss if loss is None else loss
        other._set_objective(self.y if y is None else y, loss, self.C if C is None else C)
        return other

    def reweighted(self, sample_weight: Any) -> Problem:
        """The problem with other weights. Its kernel is tested again, since other rows may now count."""
        shape: dict[str, Any] = {"fit_intercept": self.fit_intercept, "constraints": self.constraints}
        return Problem(self.X, self.y, self.kernel, self.loss, self.C, sample_weight=sample_weight, **shape)

    def require_dual(self, solver: str) -> RowLosses:
        """The dual (14), for a solver of it. Raises ``ValueError`` if it does not state the problem."""
        if self.constraints:
            raise ValueError(f"{solver} cannot honour the constraint {self.constraints[0]}. Use Hybrid.")
        if self.dual is None:
            raise ValueError(f"{solver} needs a dual, and {self.loss} has no dual_box. Use Hybrid.")
        return self.dual

    @property
    def _losses(self) -> RowLosses:
        """For a loss without a dual box, |r| stands in. It shows the sizes, and gives no bound."""
        return self.dual or RowLosses.of(DualBox(-self.cost, self.cost), self.cost)

    @cached_property
    def shapes(self) -> Inequalities:
        """The inequalities of all the shape constraints."""
        return Inequalities.joined([constraint.inequalities for constraint in self.constraints])

    @cached_property
    def form(self) -> StandardForm:
        """The standard form. Its rows are the training rows, and then those of the shape constraints.

        For ν-SVR the training rows have only their upper edges. The lower edges follow, and then ε ≥ 0.
        """
        n, columns, (points, tested) = self.n_rows, int(self.fit_intercept), self._points()
        y, dual, A, B = self.y, self._losses, identity(n), ones(n, columns)
        if self.constraints:  # Mf ≤ limits says that the residual limits − Mf is not negative.
            shapes = self.shapes
            A = sparse.block_diag([A, shapes.matrix], format="csr")
            y, B = np.append(y, shapes.limits), stack([B, shapes.sums[:, None][:, :columns]])
            dual = RowLosses.joined(dual, RowLosses.filled(len(shapes.limits), -np.inf, 0.0))
        part = Part(self.kernel, points, tested, 1.0, A, np.zeros(A.shape[1]), self.fit_intercept)
        form = StandardForm((part,), y, dual, B, np.zeros(columns))
        budget = self._losses.budget
        return form if math.isinf(budget) else _with_width(form, n, budget)

    def multipliers_of_form(self, beta: Vector, mu: Vector) -> Vector:
        """Those of the rows of ``form``, given β and the multipliers μ ≥ 0 of the shape constraints."""
        if math.isinf(budget := self._losses.budget):
            return np.append(beta, -mu)
        unspent = max(budget - float(np.abs(beta).sum()), 0.0)
        return np.concatenate([np.maximum(beta, 0), -mu, np.minimum(beta, 0), [unspent]])

    def beta_and_mu(self, multipliers: Vector) -> tuple[Vector, Vector]:
        """The inverse of ``multipliers_of_form``."""
        n, end = self.n_rows, self.n_rows + self.n_inequalities
        return multipliers[:n] + (multipliers[end:-1] if len(multipliers) > end else 0), -multipliers[n:end]

    def _points(self) -> tuple[Points, TestedKernel]:
        """The training rows and then the points of the shape constraints, and their K."""
        if not self.constraints:
            return self.X, self.tested_kernel()
        if "shapes" not in self._shared:
            points = self.kernel.read(joined([self.X, self.shapes.points]))
            self._shared["shapes"] = points, self._examined(points, self.kernel.diagonal(points))
        return self._shared["shapes"]

    def expansion(self, coef: Vector, intercept: float) -> KernelModel:
        """f(x) = Σ coefᵢk(xᵢ, x) + intercept, given one coefficient for each training row."""
        support = np.flatnonzero(coef)
        anchors = self.kernel.anchors(self.X, support)
        return KernelModel(self.kernel, anchors, coef[support], intercept, self.X.shape[1])

    def losses(self, r: Vector) -> Vector:
        """Cᵢℓ(rᵢ), as the loss itself states it."""
        return np.where(self.cost > 0, self.cost * self.loss.value(r, self.y), 0)

    @property
    def n_rows(self) -> int:
        return len(self.y)

    @property
    def n_inequalities(self) -> int:
        return len(self.shapes.limits) if self.constraints else 0

    @cached_property
    def scale(self) -> Scale:
        """That of the training rows. Unlike the form's, it needs no test of the kernel."""
        return Scale.of(self.y, self._losses, self.cost > 0, np.abs(self.kernel_diagonal), self.fit_intercept)

    @property
    def y_scale(self) -> float:
        """The size of what there is to fit: the range of y, less the far-out targets that f cannot reach."""
        return self.scale.reach

    def tested_kernel(self, memory: float = DEFAULT_MEMORY) -> TestedKernel:
        """What is known of K. The first call tests it, in ``memory`` bytes.

        Raises ``ValueError`` if the kernel is indefinite.
        """
        if "rows" not in self._shared:
            self._shared["rows"] = self.X, self._examined(self.X, self.kernel_diagonal, memory)
        return self._shared["rows"][1]

    def _examined(self, points: Points, diagonal: Vector, memory: float = DEFAULT_MEMORY) -> TestedKernel:
        """The test of K on the training rows that count, and on any points that follow them."""
        rows = np.append(np.flatnonzero(self.sample_weight), np.arange(self.n_rows, len(diagonal)))
        trend = np.ones((len(diagonal), 1)) if self.fit_intercept else None
        with using_threads():
            return examine(self.kernel, points, diagonal, rows, trend, memory)

    def on_plain_kernel(self) -> Problem:
        """The same problem with K by the kernel's plain formula, if it has at most ``PLAIN_ROWS`` rows."""
        if self.n_rows > PLAIN_ROWS:
            return self
        other, known = copy.copy(self), {"rows": (self.X, self.tested_kernel()), "shapes": self._points()}
        vars(other).update(_shared={name: (points, tested.plain) for name, (points, tested) in known.items()})
        vars(other).pop("form", None)
        return other

    @property
    def explicit_features(self) -> Monomials | None:
        return few_features(self.kernel, self.X)

    def basis(self, extra: Sequence[Matrix] = ()) -> Basis:
        """Finite coordinates φ of the training rows, and then of the ``extra`` points."""
        points, tested = joined([self.X, *extra]), self.tested_kernel()
        if self.explicit_features:
            return FeatureBasis.of(
                self.explicit_features, points, tested.rows if self.fit_intercept else None
            )
        if extra:  # The kernel has been tested on the training rows only.
            points = self.kernel.read(points)
            tested = self._examined(points, self.kernel.diagonal(points))
        return FactorBasis.of(self.kernel, points, tested.plain)

    def primal_qp(self) -> QPMatrices:
        """(5) as the matrices that qpsolvers takes.

        x is w, b if there is an intercept, ξ∧ and ξ∨. A quadratic loss adds a second pair of slacks, whose
        squares are charged, and ν-SVR adds ε at the end. w weighs the explicit features, or else the columns
        of a factor of K. The rows of G are the n upper edges and the n lower edges, whose multipliers are α∧
        and α∨, and then the shape constraints. There is no A.

        Raises ``ValueError`` if the loss has no dual box, or above 4,000 rows. With few explicit features the
        limits are 200,000 rows and 16 million entries.
        """
        if self.dual is None:
            raise ValueError(
                f"primal_qp needs a loss with a dual_box, and {self.loss} has none. Use CvxpyPrimal."
            )
        shapes = [constraint.inequalities for constraint in self.constraints]
        self.check_plain_size("primal_qp", sum(len(shape.points) for shape in shapes))
        basis = self.basis([shape.points for shape in shapes])
        return primal_matrices(
            basis.coordinates + basis.centre, self.y, self.dual, self.fit_intercept, shapes
        )

    def dual_qp(self) -> QPMatrices:
        """(14) as the matrices that qpsolvers takes, in x = (α∧, α∨). Its minimum is minus that of (5).

        A is (10), if there is an intercept, and G is ν-SVR's budget. Raises ``ValueError`` if the loss has no
        dual box, if there are shape constraints, or above 4,000 rows.
        """
        dual, rows = self.require_dual("dual_qp"), np.arange(self.n_rows)
        self.check_plain_size("dual_qp", needs_matrix=True)
        K = self.tested_kernel().plain.semidefinite.block(rows, rows)
        return dual_matrices(K, self.y, dual, self.fit_intercept)

    def check_plain_size(self, user: str, extra_points: int = 0, *, needs_matrix: bool = False) -> None:
        """Raise ``ValueError`` if K, or else the explicit features, would be too large to hold whole."""
        features, rows = None if needs_matrix else self.explicit_features, self.n_rows + extra_points
        if rows > _PLAIN_FEATURE_ROWS or rows * (rows if features is None else features.size) > PLAIN_ROWS**2:
            raise ValueError(
                f"{rows:,} rows are too many for {user}, which holds the whole problem in memory "
                f"(at most {PLAIN_ROWS:,} rows for a kernel matrix). Use Hybrid."
            )

    def __repr__(self) -> str:
        parts = [
            f"{self.n_rows} × {self.X.shape[1]}" if self.X.shape[1] else f"{self.n_rows} items",
            self.kernel,
            self.loss,
            f"C={self.C:g}",
        ]
        parts += ["weighted"] * bool((self.sample_weight != 1).any())
        parts += ["no intercept"] * (not self.fit_intercept)
        with np.printoptions(threshold=6):
            return f"Problem({', '.join(map(str, [*parts, *self.constraints]))})"


def _with_width(form: StandardForm, n: int, price: float) -> StandardForm:
    """With ν-SVR's ε as a variable, and each edge of the first n rows as a row of its own."""
    [part], rows = form.parts, np.concatenate([np.arange(form.n_rows), np.arange(n), [0]])
    sides = np.concatenate([np.ones(n), np.zeros(form.n_rows - n), -np.ones(n), [1.0]])
    lower, upper, epsilon, diagonal = form.dual.table[:, rows]
    lower[sides > 0], upper[sides < 0] = 0.0, 0.0
    y, B = form.y[rows], np.column_stack([form.B.toarray()[rows], sides])
    # The last row says that the residual 0 − ε is not above 0.
    y[-1], B[-1, :-1], upper[-1], epsilon[-1], diagonal[-1] = 0.0, 0.0, np.inf, 0.0, 0.0
    # The first n rows of A are those of the identity. They are repeated, and then comes an empty one.
    ends = part.A.nnz + np.minimum(np.arange(1, n + 2), n)
    entries = (
        np.append(part.A.data, np.ones(n)),
        np.append(part.A.indices, np.arange(n)),
        np.append(part.A.indptr, ends),
    )
    part = replace(part, A=sparse.csr_array(entries, shape=(len(rows), len(part.c))))
    dual = RowLosses(lower, upper, epsilon, diagonal, math.inf)
    return StandardForm((part,), y, dual, sparse.csr_array(B), np.append(form.c, price))


def _check_call(kernel: Kernel, X: Points) -> None:
    """The solvers use ``tile``, so a kernel whose own ``__call__`` says something else is refused."""
    if type(kernel).__call__ is not Kernel.__call__:
        some = X[:8, :8] if isinstance(kernel, Precomputed) else X[:8]
        tile = kernel.tile(some, kernel.anchors(some, np.arange(some.shape[0])))
        if not np.allclose(kernel(some, some), tile, rtol=1e-9, atol=0):
            raise ValueError(
                f"{type(kernel).__name__} overrides __call__, but the solvers use tile. Override that."
            )


def _kind(value: object) -> str:
    name = type(value).__name__
    return f"one of {type(value).__module__.partition('.')[0]}" if name == "Problem" else name


def is_formulation(problem: object) -> bool:
    """Asked in this way so that a ``Problem`` never imports CVXPY."""
    return hasattr(type(problem), "lowered")


def check_problem(problem: object) -> None:
    """Raise ``ValueError`` unless this is a ``Problem``."""
    if is_formulation(problem):
        raise ValueError(
            "This takes a Problem. For a Formulation use Hybrid, SMO, CvxpyPrimal, CvxpyDual or compare."
        )
    if not isinstance(problem, Problem):
        raise ValueError(
            f"problem must be a Problem, not {_kind(problem)}. State one with Problem(X, y, kernel)."
        )


def needs_translation(problem: Any) -> bool:
    """Whether its loss is known only as an expression.

    Raises ``ValueError`` unless a solver can be given it.
    """
    if is_formulation(problem):
        return False
    check_problem(problem)
    return problem.dual is None
