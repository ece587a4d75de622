"""Solvers: a ``Problem`` goes in and a ``Solution`` comes out, or a ``Formulation`` and an ``Answer``.

Import them as ``qpsvr.solvers``. Inside this folder, import siblings relatively. The public names are listed
in ``__init__.pyi``, and each is imported when it is first used.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
