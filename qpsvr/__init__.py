"""Support vector regression as a quadratic program, with a proof of how near optimal each answer is.

The public names are listed in ``__init__.pyi``, and each is imported when it is first used.
"""

import lazy_loader

__version__ = "0.2.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
