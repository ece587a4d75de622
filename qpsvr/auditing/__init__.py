"""The certificate of a model that somebody else fitted."""

from .auditor import audit

__all__ = ["audit"]
