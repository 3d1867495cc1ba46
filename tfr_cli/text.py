"""Users' file names and tags, kept as text wherever they are shown."""

import unicodedata


def printable(text: object) -> str:
    """Spell out control characters, which a terminal would obey, and bytes that are not text."""
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs") else c for c in str(text))


def csv_text(text: object) -> str:
    """A cell that a spreadsheet will not run as a formula."""
    cell = printable(text)
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
