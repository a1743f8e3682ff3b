"""How a user names one person of a recording."""

import re

from ..core.errors import MenuraError


def letter_of(text: str | None, *words: str) -> str | None:
    """A capital letter, one of the `words`, or None for an empty text."""
    text = (text or "").strip()
    if text.lower() in words:
        return text.lower()
    if not re.fullmatch("[A-Za-z]?", text):
        others = "".join(f", or '{word}'" for word in words)
        raise MenuraError(f"'person' cannot be {text[:40]!r}. Give a letter, with A for who speaks most{others}.")
    return text.upper() or None
