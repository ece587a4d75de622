from .cvxpy_dual import CvxpyDual as CvxpyDual
from .cvxpy_primal import CvxpyPrimal as CvxpyPrimal
from .cvxpy_primal import OpenPrimal as OpenPrimal
from .feasibility import NarrowestTube as NarrowestTube
from .feasibility import infeasible_solution as infeasible_solution
from .feasibility import narrowest_tube as narrowest_tube
from .hybrid import Hybrid as Hybrid
from .smo import SMO as SMO
