"""Keep a subclass from being solved with what is true only of its parent."""

from __future__ import annotations

from collections.abc import Collection


def drop_outdated_shortcuts(
    cls: type, base: type, definitions: Collection[str], shortcuts: Collection[str]
) -> None:
    """Give ``cls`` the base's general version of each shortcut that is older than its definition.

    A definition says what an object is, as a kernel's ``tile`` does. A shortcut, such as its diagonal, was
    written for the definition beside it or above it, and need not hold for one that overrides that.
    """

    def depth(name: str) -> int:
        owners = (place for place, owner in enumerate(cls.__mro__) if name in vars(owner))
        return next(owners, len(cls.__mro__))

    defined_at = min(map(depth, definitions))
    for name in shortcuts:
        if depth(name) > defined_at:
            setattr(cls, name, vars(base)[name])
