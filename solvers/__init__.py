"""Solvers: a ``Problem`` goes in and a ``Solution`` comes out. Import them as ``qpsvr.solvers``.

The public names are listed in ``__init__.pyi``, and each is imported when it is first used.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
