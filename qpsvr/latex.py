"""Tables in LaTeX, in which a user's text stays text. They need only the package ``booktabs``."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence

_MATHEMATICS = {
    "<": "<", ">": ">", "|": "|", "±": r"\pm", "−": "-", "≤": r"\leq", "≥": r"\geq", "≠": r"\neq",
    "≈": r"\approx", "∞": r"\infty", "√": r"\surd", "ℓ": r"\ell", "‖": r"\|", "∑": r"\sum", "′": "'",
    "→": r"\to", "†": r"\dagger", "ε": r"\varepsilon", "ϵ": r"\epsilon", "λ": r"\lambda", "Λ": r"\Lambda",
    "ς": r"\varsigma", "ο": "o", "µ": r"\mu",
}  # fmt: skip
_COMMANDS = {
    **{sign: "\\" + sign for sign in "#$%&_{}"},
    **{sign: f"${code}$" for sign, code in _MATHEMATICS.items()},
    # TeX has no commands for the capitals that look like Latin ones.
    **dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧ", "ABEZHIKMNOPTX", strict=True)),
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "–": "--",
    '"': r'\texttt{"}', "`": r"\`{}",
    # At the start of a row, these would be read as arguments of the line break before it.
    "[": "{[}", "*": "{*}",
}  # fmt: skip


def escaped(text: object) -> str:
    """Accents and other scripts stay as they are, in Unicode. Chinese needs XeLaTeX or LuaLaTeX."""
    words = " ".join(unicodedata.normalize("NFC", str(text)).split())
    # Two hyphens, quotes or commas in a row would be set as one sign.
    return "{}".join(
        "".join(map(_character, part)) for part in re.split(r"(?<=-)(?=-)|(?<=')(?=')|(?<=,)(?=,)", words)
    )


def _character(sign: str) -> str:
    if sign in _COMMANDS:
        return _COMMANDS[sign]
    if greek := re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(sign, "")):
        return f"$\\{greek[2].lower() if greek[1] == 'SMALL' else greek[2].title()}$"
    if raised := re.fullmatch(r"<(sub|super)> (\w+)", unicodedata.decomposition(sign)):
        return rf"\text{raised[1]}script{{{_character(chr(int(raised[2], 16)))}}}"
    return sign if sign.isprintable() else ""


def number(text: str) -> str:
    """A formatted number, for mathematics mode."""
    return re.sub(r"e([+-]\d+)$", lambda power: rf"\times10^{{{int(power[1])}}}", text)


def tabular(
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    alignment: str,
    *,
    footer: Sequence[Sequence[str]] = (),
    notes: Sequence[str] = (),
) -> str:
    """Every cell and note is LaTeX already."""

    def lines(part: Sequence[Sequence[str]]) -> list[str]:
        return [" & ".join(row) + r" \\" for row in part]

    return "\n".join(
        [
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            *lines([header]),
            r"\midrule",
            *lines(rows),
            *([r"\midrule", *lines(footer)] if footer else []),
            r"\bottomrule\addlinespace" if notes else r"\bottomrule",
            *lines([[rf"\multicolumn{{{len(header)}}}{{l}}{{\footnotesize {note}}}"] for note in notes]),
            "\\end{tabular}\n",
        ]
    )
