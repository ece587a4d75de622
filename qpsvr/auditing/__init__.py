"""The certificate of a model that somebody else fitted."""

from .auditor import audit, reconstruct

__all__ = ["audit", "reconstruct"]
