"""Training and test rows, kept apart from the first step."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from sklearn.metrics import mean_absolute_error, root_mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from .study import Row


@dataclass(frozen=True)
class Split:
    """X and y are the training rows. They alone set the standardisation, of the test rows too."""

    X: Any
    y: Any
    X_test: Any
    y_test: Any
    #: The unit of the standardised y, in the original one.
    y_scale: float

    @classmethod
    def of(cls, X: Any, y: Any, X_test: Any, y_test: Any) -> Split:
        scaler, mean, unit = StandardScaler().fit(X), y.mean(), y.std()
        X, X_test = scaler.transform(X), scaler.transform(X_test)
        return cls(X, (y - mean) / unit, X_test, (y_test - mean) / unit, unit)

    @classmethod
    def random(cls, X: Any, y: Any, rows: int, seed: int) -> Split:
        """``rows`` for training, and the rest for testing."""
        X, X_test, y, y_test = train_test_split(X, y, train_size=rows, random_state=seed)
        return cls.of(X, y, X_test, y_test)

    def test_errors(self, model: Any) -> Row:
        """In the original units of y."""
        predicted = model.predict(self.X_test)
        return {
            "rmse": self.y_scale * root_mean_squared_error(self.y_test, predicted),
            "mae": self.y_scale * mean_absolute_error(self.y_test, predicted),
        }
