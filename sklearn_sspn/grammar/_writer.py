"""Lay productions out as text and as a table for notebooks."""

from collections.abc import Sequence
from html import escape
from itertools import groupby

from sklearn_sspn.grammar._production import WEIGHTS, Production, spell_body, spell_weights

_LINE_WIDTH = 88
_MAX_PADDING = 40  # one long name should not push every other line to the right
_MAX_ROWS = 200


def write_text(productions: Sequence[Production]) -> str:
    """Write productions in their order, with arrows and brackets aligned."""
    head_width = _width([production.head for production in productions])
    body_width = _width([spell_body(p) for p in productions if spell_weights(p)])
    lines = []
    for head, group in groupby(productions, key=lambda production: production.head):
        rows = [(spell_body(production), spell_weights(production)) for production in group]
        start = f"{head:<{head_width}} -> "
        one_line = start + " | ".join(body for body, _ in rows)
        if len(one_line) <= _LINE_WIDTH and not any(bracket for _, bracket in rows):
            lines.append(one_line)
            continue
        for body, bracket in rows:
            lines.append(f"{start}{body:<{body_width}} {bracket}".rstrip())
            start = f"{'':<{head_width}}  | "
    return "\n".join(lines)


def write_html(productions: Sequence[Production]) -> str:
    """Write a table with a row per production and a column per weight that is in use."""
    shown = productions[:_MAX_ROWS]
    names = [name for name in WEIGHTS if any(getattr(p, name) is not None for p in shown)]
    rows = [_row("th", ["head", "", "body", *names])]
    for production in shown:
        values = [getattr(production, name) for name in names]
        cells = [_code(production.head), "&rarr;", _code(spell_body(production))]
        rows.append(_row("td", cells + ["" if v is None else f"{v:.4g}" for v in values]))
    hidden = len(productions) - len(shown)
    footer = f"<p>and {hidden:,} more productions</p>" if hidden else ""
    return f"<table><thead>{rows[0]}</thead><tbody>{''.join(rows[1:])}</tbody></table>{footer}"


def _width(texts: list[str]) -> int:
    return max((len(text) for text in texts if len(text) <= _MAX_PADDING), default=1)


def _code(text: str) -> str:
    # Notebooks typeset text between dollar signs as mathematics, except in <code>.
    return f"<code>{escape(text)}</code>"


def _row(tag: str, cells: list[str]) -> str:
    return f"<tr>{''.join(f'<{tag} align=left>{cell}</{tag}>' for cell in cells)}</tr>"
