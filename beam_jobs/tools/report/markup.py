"""Builds HTML in which every piece of text is escaped unless `tag` made it."""

import html
from collections.abc import Collection, Iterable, Sequence


class Markup(str):
    """Marks a string as finished HTML. Any other value is text."""


def join(*children: object) -> Markup:
    """Join the children, escaping text and leaving out None."""
    return Markup("".join(_escaped(child) for child in children if child is not None))


def tag(name: str, *children: object, **attributes: object) -> Markup:
    """Make an element. Write `class_` for the attribute `class`."""
    given = {key.rstrip("_"): value for key, value in attributes.items() if value is not None}
    opening = name + "".join(f' {key}="{html.escape(str(value))}"' for key, value in given.items())
    return Markup(f"<{opening}>" if name == "img" else f"<{opening}>{join(*children)}</{name}>")


def table(
    head: Sequence[object], rows: Iterable[Sequence[object]], *, numeric: Collection[int] = ()
) -> Markup:
    """Make a table. The columns numbered in `numeric` are aligned to the right."""

    def row(kind: str, cells: Sequence[object]) -> Markup:
        tags = (tag(kind, cell, class_="number" if n in numeric else None) for n, cell in enumerate(cells))
        return tag("tr", *tags)

    body = tag("tbody", *(row("td", cells) for cells in rows))
    return tag("div", tag("table", tag("thead", row("th", head)), body), class_="scroll")


def note(*children: object) -> Markup:
    return tag("p", *children, class_="note")


def more(shown: int, total: int, what: str) -> Markup | None:
    return note(f"{shown:,} of {total:,} {what} are shown.") if shown < total else None


def bar(share: float, colour: int, *children: object) -> Markup:
    fill = tag("i", style=f"width:{100 * share:.2f}%", class_=palette(colour)) if share else None
    return tag(
        "div", tag("span", fill, class_="track"), tag("span", *children, class_="figure"), class_="bar"
    )


def palette(number: int) -> str:
    return f"colour{number % 6}"


def figure(value: int | float | None) -> str:
    if value is None:
        return ""
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:,.5g}"


def percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 or not share else f"{100 * share:.2g}%"


def _escaped(child: object) -> str:
    return child if isinstance(child, Markup) else html.escape(str(child))
