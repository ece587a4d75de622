"""Prediction intervals."""

from .jackknife import JackknifePlus

__all__ = ["JackknifePlus"]
