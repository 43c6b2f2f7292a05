"""Aligned columns as plain text, which is never cut to the terminal's width and so survives `grep` and `less`."""

from collections.abc import Sequence


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """The first `left` columns are aligned left, as names are, and the rest right, as numbers are."""
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    layout = "  ".join(f"{{:{'<' if column < left else '>'}{width}}}" for column, width in enumerate(widths))
    return "\n".join(layout.format(*line).rstrip() for line in lines)


def printable(text: str) -> str:
    """A name from someone's file, escaped if it holds characters that would break a line or steer the terminal."""
    return text if text.isprintable() else repr(text)[1:-1]


def number_text(number: float | None) -> str:
    return "-" if number is None else f"{number:.4g}"


def percent_text(share: float | None) -> str:
    """With significant digits, not decimals, so that one value in a million does not read as none."""
    return "-" if share is None else f"{100 * share:.3g}%"


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def listing(items: Sequence[str], most: int = 12) -> str:
    """The first items of a list, for a message."""
    return (", ".join(items[:most]) or "none") + (f" and {len(items) - most} more" if len(items) > most else "")
