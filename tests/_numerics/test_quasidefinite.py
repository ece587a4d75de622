"""The solve agrees with NumPy's, whichever way the plan goes."""

import numpy as np
import pytest
from scipy import sparse

from qpsvr._numerics.quasidefinite import Quasidefinite

random = np.random.default_rng(0)
COUPLINGS = {
    "chain": sparse.eye_array(600) - sparse.eye_array(600, k=1),
    "tall and dense": sparse.csr_array(random.normal(size=(200, 5))),
    "wide and dense": sparse.csr_array(random.normal(size=(30, 200))),
    "scattered": sparse.random_array((150, 100), density=0.03, rng=0),
}


@pytest.mark.parametrize("block", [0, 20])
@pytest.mark.parametrize("name", COUPLINGS)
def test_the_solution_is_that_of_a_dense_solve(name, block):
    random, (rows, columns) = np.random.default_rng(1), COUPLINGS[name].shape
    links = sparse.block_array([[None, COUPLINGS[name].T], [COUPLINGS[name], None]], format="csr")
    diagonal = np.append(-random.uniform(0.1, 10, columns), random.uniform(0.1, 10, rows))
    root, b = random.normal(size=(block, block)), random.normal(size=len(diagonal))
    whole = links.toarray() + np.diag(diagonal)
    whole[len(b) - block :, len(b) - block :] += root @ root.T
    solve = Quasidefinite(links, np.ones(len(b), bool), block).factor(diagonal, root @ root.T)
    np.testing.assert_allclose(solve(b), np.linalg.solve(whole, b), atol=1e-9)
