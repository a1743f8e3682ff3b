"""Choosing, by their names, which of several files is the voice and which is its index."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

MODEL_SUFFIXES = (".pth", ".pt", ".safetensors")
INDEX_SUFFIX = ".index"

_TRAINING_FILE = re.compile(r"(?:f0)?([GD])(?:_\d+|\d\dk)")
_PROGRESS = re.compile(r"[_ -](?:e(\d+)_s(\d+)|(\d+)e_(\d+)s)(?:_best_epoch)?$")
_INDEX_PREFIX = re.compile(r"^(added|trained)_(IVF\d+_Flat_(nprobe_\d+_?)?)?")


def _stem(path: str) -> str:
    return PurePosixPath(path).stem


def _voice_name(path: str, keep_version: bool = False) -> str:
    """What is left of a file's name without the parts that RVC WebUI and Applio add to it."""
    name, prefixes = _INDEX_PREFIX.subn("", _stem(path))
    if prefixes and not keep_version:
        name = re.sub(r"_v[12]$", "", name)
    return re.sub(r"[\W_]", "", _PROGRESS.sub("", name)).casefold()


def best_model(paths: Sequence[str]) -> str:
    """A finished voice, else the latest snapshot, else the latest generator, else a discriminator."""

    def rank(path: str) -> tuple[int, list[int]]:
        numbers = [int(number) for number in re.findall(r"\d+", _stem(path))[-1:]]
        if training := _TRAINING_FILE.fullmatch(_stem(path)):
            return (2 if training[1] == "G" else 1), numbers
        if not path.lower().endswith((".pth", ".safetensors")):
            return 0, []
        return (3 if _PROGRESS.search(_stem(path)) else 4), numbers

    return max(sorted(paths), key=rank)


def are_one_voice(models: Sequence[str]) -> bool:
    voices = [path for path in models if not _TRAINING_FILE.fullmatch(_stem(path))]
    return len({_voice_name(path) for path in voices}) <= 1


def speakers_indexes(model: str, models: Sequence[str], indexes: Sequence[str]) -> dict[int, str]:
    """ddPn08's NAME.0.index, NAME.1.index and so on, by speaker. NAME.2.index may also be the index of NAME.2.pth."""
    taken, folder = set(map(_stem, models)), PurePosixPath(model).parent
    pattern, found = re.compile(re.escape(_stem(model)) + r"\.([0-9]{1,4})", re.IGNORECASE), {}
    # Those beside the model come last, and so win.
    for index in sorted(indexes, key=lambda index: folder in PurePosixPath(index).parents[:2]):
        if (numbered := pattern.fullmatch(_stem(index))) and _stem(index) not in taken:
            found[int(numbered[1])] = index
    return found if 0 in found else {}


def matching_index(model: str, models: Sequence[str], indexes: Sequence[str]) -> str | None:
    """The index named after the voice; failing that, the only one around a voice that has no rival.

    'trained_' files hold no vectors, so one is chosen only if there is no other, to be refused by name.
    """
    folder = PurePosixPath(model).parent

    def nearby(paths: Sequence[str]) -> list[str]:
        return [path for path in paths if PurePosixPath(path).parent == folder]

    named = [index for index in indexes if _voice_name(index) == _voice_name(model)]
    versioned = [index for index in indexes if _voice_name(index, keep_version=True) == _voice_name(model)]
    unrivalled = [nearby(indexes) * are_one_voice(nearby(models)), list(indexes) * are_one_voice(models)]
    for group in (nearby(named), named, versioned, *unrivalled):
        filled = [index for index in group if not _stem(index).startswith("trained_")] or group
        if len({_voice_name(index) for index in filled}) == 1:
            return max(filled, key=lambda index: (_stem(index).startswith("added_"), index))
    return None
