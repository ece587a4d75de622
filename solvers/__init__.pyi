from .cvxpy_dual import CvxpyDual as CvxpyDual
from .cvxpy_primal import CvxpyPrimal as CvxpyPrimal
from .feasibility import narrowest_tube as narrowest_tube
from .hybrid import Hybrid as Hybrid
from .smo import SMO as SMO
