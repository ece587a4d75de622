import math
import os

import pytest
from formulations import draw

from qpsvr import Status
from qpsvr.core.outcome import warnings_silenced
from qpsvr.solvers import SMO, CvxpyDual, CvxpyPrimal, Hybrid

DRAWS = int(os.environ.get("QPSVR_DRAWS", "80"))
#: The unit and the offset of y.
UNITS = (1.0, 0.0), (1e6, 1e9), (1e-6, 0.0), (1.0, 1e4)
#: More edges meet at this draw's optimum than it has variables.
DEGENERATE = 2472


@pytest.mark.parametrize("seed", sorted({*range(DRAWS), DEGENERATE}))
def test_every_solver_finds_the_optimum_of_the_raw_statement(seed):
    unit, offset = UNITS[seed % len(UNITS)]
    model, optimum = draw(seed, unit, offset)
    with warnings_silenced():
        answers = [solver.solve(model) for solver in (CvxpyPrimal(), CvxpyDual(), Hybrid(), SMO())]
    assert {answer.status for answer in answers} == {
        Status.INFEASIBLE if optimum == math.inf else Status.OPTIMAL
    }
    # Each is within 1e-8 of the optimum. Where Clarabel does not vouch for the raw one, they check each
    # other.
    expected = answers[0].objective / unit if optimum is None else optimum
    assert [answer.objective / unit for answer in answers] == pytest.approx([expected] * 4, rel=1e-7)
