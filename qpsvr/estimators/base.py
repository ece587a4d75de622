"""What the four estimators share: fitting, scikit-learn's attributes, and evaluating f."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from qpsvr._numerics.arrays import Index, Matrix, Points, Vector, frozen
from qpsvr._numerics.threads import using_threads
from qpsvr.core.certificate.report import Certificate
from qpsvr.core.kernels import Kernel, Precomputed, is_function
from qpsvr.core.kernels.items import given
from qpsvr.core.losses import Loss
from qpsvr.core.models import FeatureModel, KernelModel, Model
from qpsvr.core.outcome import SETTLED, Status
from qpsvr.core.problem import Problem
from qpsvr.core.solution import Solution, Solver
from qpsvr.core.validation import as_flag, as_weights

from .inputs import (
    build_kernel,
    check_column_order,
    column_names,
    is_precomputed,
    read_X,
    read_y,
    set_column_names,
)
from .solving import require_warm_start, solve, solver_with


class KernelMachine(BaseEstimator, ABC):  # type: ignore[misc]
    """An estimator that states a ``Problem``, has it solved, and keeps the support vectors.

    A fit leaves six attributes, which are the arguments of ``restore``. The others follow from them.
    """

    kernel: Any
    degree: int
    gamma: float | str
    coef0: float
    C: float
    tol: float
    shrinking: bool
    cache_size: float
    verbose: bool
    max_iter: int | None
    max_time: float | None
    solver: Any
    fit_intercept: bool
    constraints: Any = None
    warm_start: bool
    n_jobs: int | None
    arguments_with_units = ("constraints",)

    #: The function that predicts.
    model_: Model
    #: Σβk(x, ·) + b over the support vectors. ``model_`` may have its own w, or terms for constraints.
    expansion_: KernelModel
    #: The training row of each support vector. This and the next two are ``None`` for a LIBSVM file.
    support_: Index | None
    certificate_: Certificate | None
    status_: Status | None
    n_iter_: Any

    @abstractmethod
    def build_loss(self) -> Loss:
        """The loss that the arguments name."""

    def build_solver(self) -> Solver:
        """The solver that the arguments name."""
        return solver_with(
            self.solver,
            tol=self.tol,
            max_iter=None if self.max_iter == -1 else self.max_iter,
            max_time=self.max_time,
            cache_size=self.cache_size,
            shrinking=as_flag(self.shrinking, "shrinking"),
            verbose=bool(self.verbose),
        )

    def build_problem(self, X: Any, y: Any, sample_weight: Any = None) -> Problem:
        """The problem that ``fit`` would solve."""
        return self._state_problem(X, y, sample_weight)[0]

    def _state_problem(self, X: Any, y: Any, sample_weight: Any) -> tuple[Problem, dict[str, Any]]:
        X = read_X(X, self.kernel)
        weights = as_weights(sample_weight, X.shape[0])
        y, costs, learnt = self._encode(read_y(y), weights)
        kernel = build_kernel(self.kernel, self.gamma, self.degree, self.coef0, X, weights)
        loss = self.build_loss()
        shape: dict[str, Any] = {
            "fit_intercept": self.fit_intercept,
            "constraints": () if self.constraints is None else self.constraints,
        }
        return Problem(X, y, kernel, loss, self.C, sample_weight=costs, **shape), learnt

    def _encode(self, y: Any, weights: Vector) -> tuple[Any, Vector, dict[str, Any]]:
        """The problem's targets and weights, and any further arguments of ``restore``."""
        return y, weights, {}

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve to a relative duality gap of ``tol``. Row i's C is multiplied by ``sample_weight[i]``.

        It warns if the fit is not certified. Bad input, an indefinite kernel and an infeasible hard tube
        raise ``ValueError``, and leave an earlier fit as it was.
        """
        solver = self.build_solver()
        problem, learnt = self._state_problem(X, y, sample_weight)
        names = column_names(X)
        for constraint in problem.constraints:
            check_column_order(names, constraint.column_names, repr(constraint))
        solution = solve(solver, problem, self._start(solver, problem.n_rows), self.n_jobs)
        self.adopt(problem, solution, feature_names=names, **learnt)
        solution.warn_if_uncertified()
        return self

    def _start(self, solver: Solver, rows: int) -> Vector | None:
        if not as_flag(self.warm_start, "warm_start"):
            return None
        require_warm_start(solver)
        support = getattr(self, "support_", None)
        if support is None or support.max(initial=0) >= rows:
            return None
        beta = np.zeros(rows)
        beta[support] = self.expansion_.coef
        return beta

    def adopt(self, problem: Problem, solution: Solution, **more: Any) -> Self:
        """Become fitted with a solution of ``build_problem``'s problem. ``more`` goes to ``restore``."""
        if not solution.has_model:
            raise ValueError(solution.message)
        return self.restore(
            solution.model,
            expansion=None if solution.is_expansion else problem.expansion(solution.beta, solution.intercept),
            support=solution.support,
            certificate=solution.certificate,
            status=solution.status,
            n_iter=solution.iterations,
            **more,
        )

    def restore(
        self,
        model: Model,
        *,
        expansion: KernelModel | None = None,
        support: Index | None = None,
        certificate: Certificate | None = None,
        status: Status | None = None,
        n_iter: int = 0,
        feature_names: Any = None,
    ) -> Self:
        """Become fitted from stored parts, each of which is the attribute of that name.

        ``expansion`` may be left out when ``model`` is the ``KernelModel`` of the support vectors.
        """
        vectors = model if expansion is None else expansion
        if not isinstance(vectors, KernelModel):
            raise ValueError("A model that has its own w needs expansion, which holds the support vectors.")
        order = self._order(vectors.coef)
        if (np.diff(order) < 0).any():
            vectors = replace(vectors, anchors=vectors.anchors[order], coef=vectors.coef[order])
        self.model_, self.expansion_ = vectors if expansion is None else model, vectors
        self.support_ = None if support is None else np.asarray(support)[order]
        self.certificate_, self.status_, self.n_iter_ = certificate, status, n_iter
        self.__dict__.pop("n_features_in_", None)
        if model.inputs:
            self.n_features_in_ = model.inputs
        set_column_names(self, feature_names)
        return self

    def _order(self, beta: Vector) -> Index:
        """The order in which scikit-learn lists the support vectors."""
        return np.arange(len(beta))

    def _evaluate(self, X: Any) -> Vector:
        check_is_fitted(self)
        points = X
        if self.model_.needs_columns(X):
            points = read_X(X, self.kernel_)
            validate_data(self, X, reset=False, skip_check_array=True)
        with using_threads(self.n_jobs):
            return self.model_.predict(points)

    @property
    def kernel_(self) -> Kernel:
        """The kernel of the fit, with the value that ``gamma="scale"`` or "auto" stood for."""
        check_is_fitted(self)
        return self.expansion_.kernel

    @property
    def support_vectors_(self) -> Points:
        """Their rows of X. As in scikit-learn, it is empty for a precomputed kernel."""
        if isinstance(self.kernel_, Precomputed):
            return np.empty((0, 0))
        return given(self.expansion_.anchors) if is_function(self.kernel_) else self.expansion_.anchors

    @property
    def dual_coef_(self) -> Matrix:
        """β of each support vector, with shape (1, support vectors)."""
        check_is_fitted(self)
        if self.certificate_ and self.certificate_.shapes:
            raise AttributeError(
                "With shape constraints f is more than a sum over the support vectors. Use model_, or "
                "expansion_.coef for β."
            )
        return frozen(self.expansion_.coef[np.newaxis])

    @property
    def intercept_(self) -> Vector:
        check_is_fitted(self)
        return frozen(np.array([self.model_.intercept]))

    @property
    def coef_(self) -> Matrix:
        """w of a linear kernel, with shape (1, columns)."""
        if not self.kernel_.is_linear(self.model_.inputs):
            raise AttributeError("coef_ is only available when using a linear kernel.")
        model = self.model_ if isinstance(self.model_, FeatureModel | KernelModel) else self.expansion_
        w = model.w if isinstance(model, FeatureModel) else model.anchors.T @ model.coef
        return frozen(w[np.newaxis])

    @property
    def n_support_(self) -> Any:
        check_is_fitted(self)
        return np.array([len(self.expansion_.coef)], dtype=np.int32)

    @property
    def objective_(self) -> float | None:
        """The value of the primal."""
        check_is_fitted(self)
        return None if self.certificate_ is None else self.certificate_.primal_objective

    @property
    def fit_status_(self) -> int:
        """1 if the fit gave a ``ConvergenceWarning``, and otherwise 0."""
        check_is_fitted(self)
        return int(self.status_ not in (None, *SETTLED))

    @property
    def shape_fit_(self) -> tuple[int, ...] | None:
        check_is_fitted(self)
        columns = [self.model_.inputs] if self.model_.inputs else []
        return None if self.certificate_ is None else (len(self.certificate_.regions), *columns)

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = is_precomputed(self.kernel)
        tags.input_tags.sparse = True
        return tags

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's ``locals()``. scikit-learn wants each subclass to spell them all out."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})
