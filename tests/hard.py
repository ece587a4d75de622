"""Reads the problems in hard_cases/."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from qpsvr import RBF, EpsilonInsensitive, Linear, Polynomial, Problem

FOLDER = Path(__file__).parent / "hard_cases"
CASES = json.loads((FOLDER / "cases.json").read_text(encoding="utf-8"))


def cases(having):
    return pytest.mark.parametrize("case", [pytest.param(c, id=c["name"]) for c in CASES if having in c])


def read(case):
    table = pd.DataFrame(np.genfromtxt(FOLDER / f"{case['name']}.csv", delimiter=",", names=True))
    return table.filter(regex=r"^x\d").to_numpy(), table


def problem_of(case):
    (X, table), given = read(case), case["params"]
    kernels = {"linear": Linear(), "rbf": RBF(given["gamma"])}
    kernel = kernels.get(given["kernel"]) or Polynomial(given["degree"], given["gamma"], given["coef0"])
    loss = EpsilonInsensitive(given["epsilon"])
    return Problem(X, table.y, kernel, loss, given["C"], sample_weight=table.get("weight"))
