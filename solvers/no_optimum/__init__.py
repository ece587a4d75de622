"""The one test of whether a problem has an optimum.

``search`` says when it is made. ``linear_programs`` and ``impossible`` suggest witnesses, which count only
once ``qpsvr.core.certificate.witnesses`` has checked them.
"""

from qpsvr.core.tube import NarrowestTube, narrowest_tube

__all__ = ["NarrowestTube", "narrowest_tube"]
