"""Choosing among a model's speakers."""

from collections.abc import Sequence

from ..core.errors import MenuraError


def speaker_index(speaker: int | str, names: Sequence[str], whose: str) -> int:
    """By name, in any case, or by number from 0."""
    wanted = str(speaker).strip()
    for spelled in (list(names), [name.casefold() for name in names]):
        if isinstance(speaker, str) and wanted in spelled:
            return spelled.index(wanted)
        wanted = wanted.casefold()
    if wanted.isdecimal() and int(wanted) < len(names):
        return int(wanted)
    named = f", or one of: {', '.join(names[:20])}" if names[1:] and not names[1].isdecimal() else ""
    raise MenuraError(f"{whose} has no speaker {speaker!r}. Give a number from 0 to {len(names) - 1}{named}.")
