"""Lay productions out as text and as a table for notebooks."""

import textwrap
from collections.abc import Sequence
from html import escape
from itertools import groupby

from sklearn_sspn.grammar._production import KEYS, Production, spell_body, spell_bracket

KEPT_COMMENT = "#:"
_LINE_WIDTH = 88
_MAX_PADDING = 40  # one long name should not push every other line to the right
_MAX_ROWS = 200


def write_text(productions: Sequence[Production]) -> str:
    """Write productions in their order, with arrows and brackets aligned."""
    head_width = _width([production.head for production in productions])
    body_width = _width([spell_body(p) for p in productions if spell_bracket(p)])
    lines = []
    for head, group in groupby(productions, key=lambda production: production.head):
        rows = [(spell_body(p), spell_bracket(p), _comment_lines(p)) for p in group]
        start = f"{head:<{head_width}} -> "
        one_line = start + " | ".join(body for body, _, _ in rows)
        is_plain = not any(row[1] for row in rows) and not any(row[2] for row in rows[1:])
        if len(one_line) <= _LINE_WIDTH and is_plain:
            lines += [*rows[0][2], one_line]
            continue
        for body, bracket, comment in rows:
            lines += [*comment, f"{start}{body:<{body_width}} {bracket}".rstrip()]
            start = f"{'':<{head_width}}  | "
    return "\n".join(lines)


def write_html(productions: Sequence[Production]) -> str:
    """Write a table with a row per production and a column per key that is in use."""
    shown = productions[:_MAX_ROWS]
    names = [n for n in (*KEYS, "comment") if any(getattr(p, n) is not None for p in shown)]
    rows = [_row("th", ["head", "", "body", *names])]
    for production in shown:
        cells = [_code(production.head), "&rarr;", _code(spell_body(production))]
        rows.append(_row("td", cells + [_cell(getattr(production, name)) for name in names]))
    hidden = len(productions) - len(shown)
    footer = f"<p>and {hidden:,} more productions</p>" if hidden else ""
    return f"<table><thead>{rows[0]}</thead><tbody>{''.join(rows[1:])}</tbody></table>{footer}"


def _comment_lines(production: Production) -> list[str]:
    if production.comment is None:
        return []
    width = _LINE_WIDTH - len(KEPT_COMMENT) - 1
    lines = textwrap.wrap(production.comment, width, break_long_words=False, break_on_hyphens=False)
    return [f"{KEPT_COMMENT} {line}" for line in lines]


def _cell(value: float | str | None) -> str:
    if isinstance(value, str):
        return _code(value)
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def _width(texts: list[str]) -> int:
    return max((len(text) for text in texts if len(text) <= _MAX_PADDING), default=1)


def _code(text: str) -> str:
    # Notebooks typeset text between dollar signs as mathematics, except in <code>.
    return f"<code>{escape(text)}</code>"


def _row(tag: str, cells: list[str]) -> str:
    return f"<tr>{''.join(f'<{tag} align=left>{cell}</{tag}>' for cell in cells)}</tr>"
