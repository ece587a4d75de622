"""Model files: qpsvr's own versioned format, and LIBSVM's."""

from .files import export_libsvm, load, save

__all__ = ["export_libsvm", "load", "save"]
