"""Losses as a user writes them."""

import cvxpy as cp
import numpy as np

from qpsvr import DualBox, Loss


class Expectile(Loss):
    """It has no dual box."""

    def __init__(self, tau):
        self.tau = tau

    def expression(self, residual, y):
        return self.tau * cp.square(cp.pos(residual)) + (1 - self.tau) * cp.square(cp.neg(residual))


class Lopsided(Loss):
    def __init__(self, above):
        self.above = above

    def expression(self, residual, y):
        return self.above * cp.pos(residual - 0.1) + cp.pos(-residual - 0.1)

    def value(self, residual, y):
        return self.above * np.maximum(residual - 0.1, 0) + np.maximum(-residual - 0.1, 0)

    def dual_box(self, cost, y):
        return DualBox(-cost, self.above * cost, 0.1)
