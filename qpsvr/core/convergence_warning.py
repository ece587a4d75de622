"""scikit-learn's own warning, so that users' filters apply. It has its own module: the import is slow."""

from sklearn.exceptions import ConvergenceWarning

__all__ = ["ConvergenceWarning"]
