"""The sounds of a node's AUDIO input."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..lib.audio.read import is_big_endian_wav, read_sound, read_stream
from ..lib.audio.sound import Sound
from ..lib.core.errors import MenuraError
from .host import ComfyHost

# A further key of AUDIO: the seconds into its source at which a preview starts.
START = "menura_start"


def sounds_from(host: ComfyHost, audio: dict[str, Any], socket: str = "audio") -> list[Sound]:
    if (path := host.loaded_file(socket)) and (sound := _read_anew(host, path)):
        return [sound]
    waveform = audio["waveform"]
    if waveform.ndim != 3 or not len(waveform):
        raise MenuraError(
            f"AUDIO must be shaped [batch, channels, samples], not {list(waveform.shape)}. "
            "Check the node that it comes from."
        )
    return [Sound(item.detach().float().cpu().numpy(), int(audio["sample_rate"])) for item in waveform]


def _read_anew(host: ComfyHost, path: Path) -> Sound | None:
    """Where Load Audio has it wrong: it closes a hole without a word, and reads a big-endian WAV as noise."""
    try:
        damage = read_stream(path, lambda _: host.check_cancelled()).damage
    except MenuraError as error:
        host.notify(f"{path.name} is used as Load Audio read it, unchecked for damage. To Menura, {error}")
        return None
    for text in damage:
        host.notify(text)
    with path.open("rb") as stream:
        return read_sound(path) if damage or is_big_endian_wav(stream) else None


def paired(host: ComfyHost, audio: dict[str, Any] | None, socket: str, count: int) -> Sequence[Sound | None]:
    """One sound for each item of another batch."""
    sounds: Sequence[Sound | None] = [None] if audio is None else sounds_from(host, audio, socket)
    if len(sounds) not in (1, count):
        raise MenuraError(f"A batch of {len(sounds)} sounds cannot go with one of {count}. Give one, or as many.")
    return [*sounds] * (count // len(sounds))


def one_sound(host: ComfyHost, audio: dict[str, Any] | None, socket: str) -> Sound | None:
    if audio is None:
        return None
    if (sounds := sounds_from(host, audio, socket))[1:]:
        raise MenuraError(f"'{socket}' takes one clip, but was given a batch of {len(sounds)}. Give one item.")
    return sounds[0]
