"""Fit the model that a command has built, save it, and say what was found."""

from __future__ import annotations

import re
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from qpsvr.intervals import JackknifePlus
from qpsvr.storage import save
from qpsvr.tables import Dataset
from qpsvr.tuning import AutoSVR
from qpsvr.wrappers import machine_in

from .inputs import describe
from .output import CHECK_FAILED, SUCCESS, as_json, say, show, show_table, working
from .scores import in_words, scores
from .stored_models import table_in

_SHOWN_FEATURES = 15
#: These allow a coverage of 0.95.
_ENOUGH_ROWS = 19


def fit_and_report(model: Any, data: Dataset, output: Path | None, document: Any, **more: Any) -> int:
    """``document`` is what else goes in the JSON, or ``None`` for words. ``more`` goes to ``fit``."""
    is_auto = isinstance(model.estimator if isinstance(model, JackknifePlus) else model, AutoSVR)
    with nullcontext() if is_auto else working("Fitting"):  # AutoSVR shows its own progress.
        model.fit(data.X, data.y, data.weights, **more)
        errors = scores(model, data.y, model.predict(data.X), data.weights)
    if output is not None:
        save(model, output)
    say("The model is not saved: -o MODEL saves it." if output is None else f"Wrote {output}.")
    whole, fitted = table_in(model), machine_in(model)
    certificate, kernel = fitted.certificate_, fitted.kernel_
    setting = {"kernel": str(kernel), "loss": str(fitted.build_loss()), "C": fitted.C}
    found = _what_was_tuned(whole) if is_auto else {}
    if isinstance(model, JackknifePlus):
        found["intervals"] = {
            "split": model.split_,
            "median_error": float(np.median(np.abs(model.residuals_))),
        }
    if document is not None:
        result = {
            "data": describe(data),
            "standardised": is_auto or bool(whole.scale),
            **setting,
            "status": str(fitted.status_),
            "support_vectors": len(fitted.support_),
            "epsilon_found": certificate.epsilon,
            "certificate": certificate.to_dict(),
            "training_scores": errors,
        }
        show(as_json(document | result | found))
        return SUCCESS if certificate.certified else CHECK_FAILED
    if is_auto:
        top = list(found["relevance"].items())[:_SHOWN_FEATURES]
        show_table(["feature", "relevance"], [[name, f"{share:.1%}"] for name, share in top], 1)
        show(f"\nTuned in {whole.n_iter_} cross-validations on {whole.split_}.\n")
    if np.ndim(getattr(kernel, "gamma", 0)):
        setting["kernel"] = f"{type(kernel).__name__} with one γ per feature"
    setting["loss"] = re.sub(r"\d\.\d{7,}", lambda number: f"{float(number[0]):.6g}", setting["loss"])
    show(
        "{kernel}, {loss}, C={C:g}".format(**setting),
        f"{len(fitted.support_):,} support vectors of {len(data.y):,} rows: {fitted.status_}.",
        certificate,
        f"\nOn the training rows: {in_words(errors)}",
    )
    if "intervals" in found:
        show("Intervals from {split}, whose median error is {median_error:.6g}.".format(**found["intervals"]))
        if (rows := len(model.residuals_)) < _ENOUGH_ROWS:
            show(f"With {rows} rows, their coverage can be at most {rows}/{rows + 1}.")
    return SUCCESS if certificate.certified else CHECK_FAILED


def _what_was_tuned(model: AutoSVR) -> dict[str, Any]:
    shares, indices = model.relevance_table(), model.best_estimator_.columns_.indices
    return {
        "best_params": model.best_params_,
        "cv_loss": model.cv_loss_,
        "split": model.split_,
        "relevance": {str(indices[name] if indices else name): share for name, share in shares.items()},
    }
