"""Shape constraints on f. Each holds at chosen points, and reports how f behaves between them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import EPS, Matrix, Vector, dense, frozen

from .models import Model
from .validation import as_count, as_flag, as_number, as_points, as_vector

#: Each gap between chosen points is probed in this many steps.
_STEPS = 8


@dataclass(frozen=True, eq=False)
class Inequalities:
    """``matrix`` @ f(``points``) ≤ ``limits``, in the units of y."""

    points: Matrix
    matrix: Any
    limits: Vector

    @classmethod
    def joined(cls, rules: Sequence[Inequalities]) -> Inequalities:
        matrix = sparse.csr_array(sparse.block_diag([rule.matrix for rule in rules]))
        return cls(
            np.vstack([rule.points for rule in rules]),
            matrix,
            np.concatenate([rule.limits for rule in rules]),
        )

    @property
    def sums(self) -> Vector:
        """How much of the intercept each inequality has. In a difference that is exactly 0."""
        sums = self.matrix.sum(axis=1)
        return np.where(np.abs(sums) <= 4 * EPS * abs(self.matrix).sum(axis=1), 0.0, sums)


@dataclass(frozen=True)
class ShapeReport:
    """By how much f breaks a constraint, in the units of y. 0 means that it holds."""

    constraint: str
    at_points: float
    #: The worst found on a finer set of probes. The constraint promises nothing there.
    between_points: float
    #: The probe at which that was found.
    worst_point: tuple[float, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Constraint(ABC):
    """Linear inequalities on f at ``points``, which has one point per row like X.

    They hold to ``tol`` times the range of y, and only at those points. ``Certificate.shapes`` reports the
    violation between them. If rounding has left K indefinite, only ``CvxpyPrimal`` takes constraints, and
    it gives no gap.
    """

    points: Matrix
    #: The column names of the points, if they were a table. An estimator checks them against X's.
    column_names: Any = field(default=None, init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "column_names", getattr(self.points, "columns", None))
        object.__setattr__(self, "points", frozen(dense(as_points(self.points, "points"))))

    @property
    @abstractmethod
    def inequalities(self) -> Inequalities: ...

    @abstractmethod
    def probe(self, model: Model) -> tuple[Matrix, Vector]:
        """Points between the chosen ones, and the violation at each."""

    def report(self, model: Model) -> ShapeReport:
        rule = self.inequalities
        at_points = (rule.matrix @ model.predict(rule.points) - rule.limits).max(initial=0)
        probes, violations = self.probe(model)
        worst = tuple(probes[violations.argmax()].tolist())
        return ShapeReport(repr(self), float(at_points), float(violations.max(initial=0)), worst)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self.points)} points)"


@dataclass(frozen=True, eq=False, repr=False)
class Bounds(Constraint):
    """lower ≤ f ≤ upper at the points. Each limit is a number, one per point, or ``None``.

    The violation between points is the excess along segments that join them.
    """

    lower: Vector | float | None = None
    upper: Vector | float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lower is None and self.upper is None:
            raise ValueError("Bounds needs lower, upper or both.")
        for name in "lower", "upper":
            if (limit := getattr(self, name)) is not None:
                limit = np.full(len(self.points), as_number(limit, name)) if np.ndim(limit) == 0 else limit
                object.__setattr__(self, name, frozen(as_vector(limit, name, len(self.points))))

    @property
    def _sides(self) -> list[tuple[int, Vector]]:
        sides = (-1, self.lower), (1, self.upper)
        return [(sign, np.asarray(limit)) for sign, limit in sides if limit is not None]

    @property
    def inequalities(self) -> Inequalities:
        matrix = sparse.vstack([sign * sparse.eye_array(len(self.points)) for sign, _ in self._sides])
        limits = np.concatenate([sign * limit for sign, limit in self._sides])
        return Inequalities(self.points, matrix.tocsr(), limits)

    def probe(self, model: Model) -> tuple[Matrix, Vector]:
        """Along segments between the points, with the limits interpolated."""
        order = np.lexsort(self.points.T)
        pairs = np.column_stack([order, np.append(order[1:], order[-1])])
        if self.points.shape[1] > 1:  # Sorting finds every neighbour only on a line.
            pairs = np.vstack([pairs, np.random.default_rng(0).choice(order, (4 * len(order), 2))])

        def along(values: Matrix) -> Matrix:
            return np.concatenate(np.linspace(values[pairs[:, 0]], values[pairs[:, 1]], _STEPS + 1))

        probes = along(self.points)
        f = model.predict(probes)
        return probes, np.maximum.reduce([sign * (f - along(limit)) for sign, limit in self._sides])


@dataclass(frozen=True, eq=False, repr=False)
class _AlongFeature(Constraint):
    """A rule for neighbours along column ``feature``. ``Monotone`` says which points are neighbours."""

    feature: int = 0
    step: float | None = None
    #: How many neighbours one inequality ties together.
    _width: ClassVar[int]

    def __post_init__(self) -> None:
        super().__post_init__()
        if as_count(self.feature, "feature", at_least=0) >= self.points.shape[1]:
            raise ValueError(f"feature is {self.feature}, but points has {self.points.shape[1]} columns.")
        step = np.ptp(self.points[:, self.feature]) / 100 if self.step is None else self.step
        if step == 0 and self.step is None:
            raise ValueError(f"The points do not vary in feature {self.feature}, so step must be given.")
        object.__setattr__(self, "step", as_number(step, "step", above=0))

    @abstractmethod
    def _rule(self, knots: Vector) -> Any:
        """The sparse matrix that takes f at these increasing values to amounts that must be ≤ 0."""

    @abstractmethod
    def _violation(self, knots: Vector, f: Vector) -> Vector:
        """How far each value of f is from having the shape."""

    @cached_property
    def _lines(self) -> list[tuple[Vector, Vector]]:
        """A point on each line, and the increasing values that the feature takes there."""
        others = self.points.copy()
        others[:, self.feature] = 0
        bases, line_of = np.unique(others, axis=0, return_inverse=True)
        lines = []
        for line, base in enumerate(bases):
            knots = np.unique(self.points[line_of == line, self.feature])
            if len(knots) < self._width:
                knots = np.unique(np.add.outer(knots, np.multiply([-1, 0, 1], self.step or 0)))
            lines.append((base, knots))
        return lines

    def _on_line(self, base: Vector, knots: Vector) -> Matrix:
        points = np.tile(base, (len(knots), 1))
        points[:, self.feature] = knots
        return points

    @cached_property
    def inequalities(self) -> Inequalities:
        matrix = sparse.block_diag([self._rule(knots) for _, knots in self._lines], format="csr")
        points = np.vstack([self._on_line(*line) for line in self._lines])
        return Inequalities(points, matrix, np.zeros(matrix.shape[0]))

    def probe(self, model: Model) -> tuple[Matrix, Vector]:
        """Along every line, over the whole range of the chosen points."""
        values = self.points[:, self.feature]
        probes, violations = [], []
        for base, knots in self._lines:
            ends = min(values.min(), knots[0]), max(values.max(), knots[-1])
            fine = np.unique(np.linspace(*ends, _STEPS * max(len(knots) - 1, _STEPS) + 1))
            probes.append(self._on_line(base, fine))
            violations.append(self._violation(fine, model.predict(probes[-1])))
        return np.vstack(probes), np.concatenate(violations)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self.points)} points, feature={self.feature})"


@dataclass(frozen=True, eq=False, repr=False)
class Monotone(_AlongFeature):
    """f does not fall from one point to the next along ``feature``, or with ``increasing=False`` rise.

    Points that differ in that column alone form a line, and are each other's neighbours. A point with too
    few gets two of its own, ``step`` to either side: by default 1% of the points' range in that column.
    The violation between points is the largest fall from an earlier value.
    """

    increasing: bool = True
    _width = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        as_flag(self.increasing, "increasing")

    def _rule(self, knots: Vector) -> Any:
        falls = sparse.diags_array([1.0, -1.0], offsets=[0, 1], shape=(len(knots) - 1, len(knots)))
        return falls if self.increasing else -falls

    def _violation(self, knots: Vector, f: Vector) -> Vector:
        f = f if self.increasing else -f
        return np.maximum.accumulate(f) - f


@dataclass(frozen=True, eq=False, repr=False)
class Convex(_AlongFeature):
    """Along ``feature``, f at each point is at most the chord between its neighbours.

    Neighbours and ``step`` are as in ``Monotone``. The violation between points is the height of f above
    its convex envelope.
    """

    _width = 3
    _sign: ClassVar[int] = 1

    def _rule(self, knots: Vector) -> Any:
        share = (knots[1:-1] - knots[:-2]) / (knots[2:] - knots[:-2])
        diagonals, shape = [share - 1, np.ones_like(share), -share], (len(share), len(knots))
        return self._sign * sparse.diags_array(diagonals, offsets=[0, 1, 2], shape=shape)

    def _violation(self, knots: Vector, f: Vector) -> Vector:
        from scipy.optimize import isotonic_regression

        # The envelope's slopes are the increasing sequence nearest to f's.
        widths = np.diff(knots)
        slopes = self._sign * np.diff(f) / widths
        return np.append(0, np.cumsum((slopes - isotonic_regression(slopes, weights=widths).x) * widths))


@dataclass(frozen=True, eq=False, repr=False)
class Concave(Convex):
    """−f is ``Convex`` along ``feature``."""

    _sign = -1
