"""Find a font for the characters that the chosen one lacks, such as those of Chinese names."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.text import Text


def with_fonts(ax: Axes) -> Axes:
    """Give each text of the Axes the machine's fonts that it needs, after its own."""
    for text in ax.findobj(Text):
        if not text.get_text().isascii():
            own = font_manager.findfont(text.get_fontproperties())
            text.set_fontfamily(
                [*text.get_fontfamily(), *_families(_lacking(own, frozenset(text.get_text())))]
            )
    return ax


def _lacking(file: str, characters: frozenset[str]) -> frozenset[str]:
    font = font_manager.get_font(file)
    return frozenset(each for each in characters if each.isprintable() and not font.get_char_index(ord(each)))


@cache
def _families(characters: frozenset[str]) -> list[str]:
    """The font that has most of them comes first, so that one name is in one font."""
    if not characters:
        return []
    lacks = {name: _lacking(file, characters) for name, file in _upright_fonts().items()}
    best = min(lacks, key=lambda name: len(lacks[name]))
    return [] if lacks[best] == characters else [best, *_families(lacks[best])]


@cache
def _upright_fonts() -> dict[str, str]:
    """A file for each family. The sans-serif families come first, to match Matplotlib's own."""
    manager = font_manager.fontManager
    # Matplotlib lists the fonts once, and does not see one that is installed later.
    for file in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError, ValueError):  # It cannot draw every kind of font.
            manager.addfont(file)
    return dict(sorted(_usable(manager.ttflist), key=lambda font: ("Sans" not in font[0], font[0])))


def _usable(fonts: list[font_manager.FontEntry]) -> Iterator[tuple[str, str]]:
    for font in fonts:
        # "Last Resort" has a box for every character.
        if font.style == "normal" and not font.name.replace(" ", "").lstrip(".").startswith("LastResort"):
            with suppress(OSError, RuntimeError):  # The file may be gone.
                font_manager.get_font(font.fname)
                yield font.name, font.fname
