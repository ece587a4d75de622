"""Faults are planted in the translation, one at a time. None may lead to a false status."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from formulations import KERNELS, RawFunction, raw_optimum

from qpsvr import Formulation, Function, Status
from qpsvr.core.form.standard import StandardForm
from qpsvr.core.modelling import coefficients, mirrors, quadratic, rows, sums, terms
from qpsvr.core.outcome import warnings_silenced
from qpsvr.solvers import CvxpyDual, CvxpyPrimal, Hybrid

random = np.random.default_rng(0)
X, GRID = random.uniform(-2, 2, (20, 2)), random.uniform(-2, 2, (6, 2))
y = np.sin(2 * X[:, 0]) + X[:, 0] + 0.3 * random.normal(size=20)
(KERNEL, PLAIN), (LINEAR, PLAIN_LINEAR) = KERNELS[0], KERNELS[3]


def stated(f, g):
    """It has one of everything. Constraints 0 and 1 are active, 2 is idle, and u is not 0."""
    b, u = cp.Variable(), cp.Variable()
    v, slack = cp.Variable(3, "v", nonneg=True), cp.Variable(20, "slack", nonneg=True)
    r = y - f(X) - g(X) - b - u * X[:, 1] ** 2
    objective = f.squared_norm / 2 + g.squared_norm + cp.sum(slack) + cp.sum(cp.huber(r[:8], 0.1))
    objective += 0.1 * cp.abs(u) + cp.quad_form(v - [1, -4, 2], np.eye(3) + 0.3) + cp.max(cp.abs(v)) + 3
    return objective, [f(GRID) + b <= 0.5, b == 0.2, b + u <= 9, cp.abs(r) <= 0.1 + slack, cp.cumsum(v) <= 2]


OPTIMUM = raw_optimum(*stated(*(RawFunction(k, np.vstack([X, GRID])) for k in (PLAIN, PLAIN_LINEAR))))


def after(owner, name, change):
    """A fault that changes the result of a function, or the object that a constructor has built."""

    def plant(monkeypatch):
        right = getattr(owner, name)

        def faulty(*arguments, **named):
            result = right(*arguments, **named)
            return change(arguments[0] if name == "__init__" else result)

        monkeypatch.setattr(owner, name, faulty)

    return plant


def in_blocks(source, change):
    """``change`` gives the blocks that replace each one whose source starts with this text."""

    def changed(found):
        is_hit = [found.sources[block.source].startswith(source) for block in found.blocks]
        assert any(is_hit)
        pairs = zip(found.blocks, is_hit, strict=True)
        found.blocks = [new for block, hit in pairs for new in (change(block) if hit else [block])]

    return after(terms.Terms, "__init__", changed)


def in_residuals(source, change):
    return in_blocks(source, lambda block: [block._replace(residual=change(block.residual))])


def in_objective(change):
    return after(terms.Terms, "__init__", lambda found: setattr(found, "objective", change(found)))


def slack_of(found, name):
    return next(variable for variable, _ in found.meanings if variable.name().startswith(name))


def in_presolve(**changes):
    def changed(old):
        return replace(old, **{name: change(getattr(old, name)) for name, change in changes.items()})

    return after(rows.Rows, "combined", changed)


def in_box(owner, name, **changes):
    def changed(old):
        new = {field: change(getattr(old.dual, field)) for field, change in changes.items()}
        return replace(old, dual=replace(old.dual, **new))

    return after(owner, name, changed)


def with_two_points_merged(found):
    kernel, points, first, places = found
    return kernel, points, first, np.where(places == 1, 0, places)


HARMFUL = {
    "an idle inequality becomes an equality": in_blocks(
        "constraint 2", lambda b: [b._replace(is_equality=True)]
    ),
    "an equality becomes an inequality": in_blocks("constraint 1", lambda b: [b._replace(is_equality=False)]),
    "an inequality is turned around": in_residuals("constraint 2", lambda r: -r),
    "a constraint is lost": in_blocks("constraint 0", lambda block: []),
    "a limit is tighter": in_residuals("constraint 0", lambda r: r + 0.01),
    "a limit is looser": in_residuals("constraint 0", lambda r: r - 0.01),
    "a limit cannot be met": in_residuals("constraint 4", lambda r: r + 5),
    "an equality has another constant": in_residuals("constraint 1", lambda r: r + 0.01),
    "a variable's sign is lost": in_blocks("the bound on v", lambda block: []),
    "a slack's sign is lost": in_blocks("the bound on slack", lambda block: []),
    "a variable's sign is turned around": in_residuals("the bound on", lambda r: -r),
    "a loss loses a piece": after(terms.Terms, "_pieces", lambda pieces: pieces[:1]),
    "a loss is a constraint": in_residuals("abs", lambda r: r + 0.01),
    "the knee is too far": in_blocks("huber", lambda block: [block._replace(knee=1.0)]),
    "the knee is too near": in_blocks("huber", lambda block: [block._replace(knee=0.05)]),
    "a term is lost": in_blocks("huber", lambda block: [block._replace(knee=0.0)]),
    "a penalty is so heavy that it is 0": in_objective(lambda t: t.objective + 99 * slack_of(t, "abs")),
    "a penalty is a reward": in_objective(lambda t: t.objective - slack_of(t, "abs")),
    "a norm weighs too much": in_objective(lambda t: t.objective + t.norms[0][0]),
    "a norm weighs too little": in_objective(lambda t: t.objective - t.norms[1][0] / 2),
    "a coefficient is wrong": after(coefficients.Unknowns, "coefficients", lambda Mc: (1.01 * Mc[0], Mc[1])),
    "two points are taken for one": after(coefficients, "_distinct", with_two_points_merged),
    "a quad_form is too steep": after(
        quadratic.Squares, "of", lambda s: s._replace(expression=2 * s.expression)
    ),
    "a cumsum does not add": after(sums.Sum, "written_out", lambda R: 2 * R),
    "presolve doubles the costs": in_presolve(cap=lambda cap: 2 * cap),
    "presolve halves the costs": in_presolve(cap=lambda cap: cap / 2),
    "presolve stiffens the squares": in_presolve(diagonal=lambda d: d / 2),
    "presolve moves the targets": in_presolve(y=lambda y: y + 0.01),
    "presolve adds a linear term": in_presolve(c=lambda c: c + 0.01),
    "a tube is too narrow": in_box(mirrors.Tubes, "of", epsilon=lambda epsilon: epsilon / 2),
    "a tube is too wide": in_box(mirrors.Tubes, "of", epsilon=lambda epsilon: 2 * epsilon),
    "a tube loses a side": in_box(
        mirrors.Tubes, "of", lower=lambda lower: np.where(np.isinf(lower), lower, 0)
    ),
    "explicit weights cost too much": in_box(
        StandardForm, "with_weights", diagonal=lambda d: np.r_[d[:-2], d[-2:] / 9]
    ),
}
HARMLESS = {
    "an idle constraint is lost": in_blocks("constraint 2", lambda block: []),
    "a constraint is doubled": in_blocks("constraint 0", lambda block: [block, block]),
}


def solved(plant, solver, monkeypatch):
    plant(monkeypatch)
    with warnings_silenced():
        return solver.solve(Formulation(*stated(Function(KERNEL), Function(LINEAR))))


@pytest.mark.parametrize("name", HARMFUL)
def test_a_fault_that_changes_the_problem_is_caught(name, monkeypatch):
    assert solved(HARMFUL[name], CvxpyDual(), monkeypatch).status is Status.INACCURATE


@pytest.mark.parametrize("solver", [CvxpyPrimal(), CvxpyDual()], ids=lambda solver: solver.name)
@pytest.mark.parametrize("name", HARMLESS)
def test_a_fault_that_leaves_the_optimum_as_it_is_does_no_harm(name, solver, monkeypatch):
    answer = solved(HARMLESS[name], solver, monkeypatch)
    assert (answer.status, answer.objective) == (Status.OPTIMAL, pytest.approx(OPTIMUM, rel=1e-7))


@pytest.mark.parametrize("solver", [Hybrid(), CvxpyDual()], ids=lambda solver: solver.name)
def test_a_stricter_translation_is_named_and_gives_no_lower_bound(solver, monkeypatch):
    HARMFUL["an idle inequality becomes an equality"](monkeypatch)
    x = cp.Variable()
    with warnings_silenced():
        answer = solver.solve(Formulation(cp.square(x - 1), [x >= -5, x >= -6, x <= 3]))
    assert (answer.status, answer.certificate.dual_objective) == (Status.INACCURATE, -np.inf)
    assert "a multiplier of constraint 2 has the wrong sign" in answer.message


@pytest.mark.parametrize("solver", [Hybrid(), CvxpyDual()], ids=lambda solver: solver.name)
@pytest.mark.parametrize(
    "plant",
    [
        in_residuals("constraint 0", lambda r: r + 9),
        in_residuals("constraint 0", lambda r: -r + 9),
        in_blocks("constraint 1", lambda block: []),
        in_objective(lambda found: -found.objective),
    ],
    ids=["tighter", "turned around", "lost", "negated"],
)
def test_no_witness_rests_on_a_fault(plant, solver, monkeypatch):
    plant(monkeypatch)
    x = cp.Variable(2)
    with warnings_silenced():
        answer = solver.solve(Formulation(x[1] - x[0], [x[0] >= 0, x[0] <= 3, x[1] >= 1]))
    assert answer.status is Status.INACCURATE
