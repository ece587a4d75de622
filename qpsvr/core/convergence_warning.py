"""scikit-learn's own warning, so that users' filters apply. It stands apart since that import is slow."""

from sklearn.exceptions import ConvergenceWarning

__all__ = ["ConvergenceWarning"]
