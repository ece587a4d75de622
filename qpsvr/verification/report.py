"""What ``verify`` returns, and how it prints."""

from __future__ import annotations

import html
import textwrap
from collections import Counter
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

import pandas as pd

#: One fault usually fails many checks, so printing stops after this many in each group.
_SHOWN = 3


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    #: The solver declined an optional feature, such as weights, with an error.
    REFUSED = "refused"


@dataclass(frozen=True)
class Result:
    """One check. For a failure, ``equation`` is the one at fault, or empty if there was no answer to test."""

    group: str
    check: str
    outcome: Outcome
    equation: str = ""
    message: str = ""

    def __str__(self) -> str:
        where = f" on {self.equation}" if self.equation else ""
        return f"{self.outcome.upper()}{where}: {self.check}. {self.message}".rstrip()


@dataclass(frozen=True, repr=False)
class Report:
    """The result of each check on one solver."""

    solver: str
    tol: float
    results: tuple[Result, ...]

    @property
    def passed(self) -> bool:
        """Whether no check failed. Refusing an optional feature is no failure."""
        return not self.failures

    @property
    def failures(self) -> tuple[Result, ...]:
        return tuple(result for result in self.results if result.outcome is Outcome.FAILED)

    @property
    def refusals(self) -> tuple[Result, ...]:
        return tuple(result for result in self.results if result.outcome is Outcome.REFUSED)

    @property
    def verdict(self) -> str:
        """One line in plain words."""
        total, refused = len(self.results), len(self.refusals)
        if self.passed:
            text = f"{self.solver} passed {total - refused} of {total} checks at tol={self.tol:g}."
        else:
            text = f"{self.solver} FAILED {len(self.failures)} of {total} checks at tol={self.tol:g}."
        return text + f" It refused {refused}, on optional features." * (refused > 0)

    def to_frame(self) -> pd.DataFrame:
        """A row for each check."""
        return pd.DataFrame(self.to_dict()["results"])

    def to_dict(self) -> dict[str, Any]:
        """Plain values, for JSON."""
        results = [asdict(result) | {"outcome": str(result.outcome)} for result in self.results]
        return {"solver": self.solver, "tol": self.tol, "passed": self.passed, "results": results}

    def __bool__(self) -> bool:
        """So that ``assert verify(solver)`` can fail."""
        return self.passed

    def __repr__(self) -> str:
        lines = [self.verdict]
        for group in dict.fromkeys(result.group for result in self.results):
            results = [result for result in self.results if result.group == group]
            counts = Counter(result.outcome for result in results)
            lines.append(f"  {group:20}" + ", ".join(f"{counts[o]} {o}" for o in Outcome if counts[o]))
            failures = [result for result in results if result.outcome is Outcome.FAILED]
            refusals = [result for result in results if result.outcome is Outcome.REFUSED]
            for result in failures[:_SHOWN] + refusals:
                lines += textwrap.wrap(str(result), 100, initial_indent=" " * 4, subsequent_indent=" " * 8)
            if len(failures) > _SHOWN:
                lines.append(f"    ... and {len(failures) - _SHOWN} more failures")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"
