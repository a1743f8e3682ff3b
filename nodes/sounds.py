"""The sounds of a node's AUDIO input."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..lib.audio.layouts import stereo_mix
from ..lib.audio.like import name_track, preview_start
from ..lib.audio.read import is_big_endian_wav, open_media, read_sound, read_stream, sound_track
from ..lib.audio.sound import MAX_CHANNELS, Sound
from ..lib.audio.write import MP3
from ..lib.core.errors import MenuraError
from ..lib.scene.speakers import Speakers
from .host import ComfyHost
from .schema import audio_from

# Further keys of AUDIO, which every node that keeps time passes on:
# the seconds into its source at which a preview starts,
START = "menura_start"
# the loudspeaker of each channel,
LAYOUT = "menura_layout"
# the number of the video's sound track that it came from,
TRACK = "menura_track"
# that a voice was hidden in it,
ANONYMOUS = "menura_anonymous"
# and for each item, its seconds and who spoke when before any conversion, or None. New voices may sound alike, so
# listening again would give other letters.
SPEAKERS = "menura_speakers"
# A stereo waveform, and the waveform of more channels that it was mixed from.
_SURROUND = "menura_surround"
# A rate that all of ComfyUI's savers take. See `folded_to_stereo` for the channels.
IN_GRAPH = replace(MP3, max_channels=MAX_CHANNELS)
# Resampling and separating may change a length by a few samples.
_SAME_LENGTH_SECONDS = 0.02


def in_place_of(source: dict[str, Any], audio: dict[str, Any], span: tuple[float, float] | None = None) -> Any:
    """`audio`, marked as lying where `source` does, or where this `span` of it does."""
    carried = {key: source[key] for key in (START, LAYOUT, TRACK, ANONYMOUS, SPEAKERS) if key in source}
    if span:
        carried[START] = source.get(START, 0.0) + span[0]
    return audio | carried


def start_of(host: ComfyHost, audio: dict[str, Any], socket: str = "audio") -> float | None:
    """Of a preview, which may also be a file that Load Audio gives."""
    try:
        return preview_start(path) if (path := host.loaded_file(socket)) else audio.get(START)
    except MenuraError:  # `sounds_from` tells of it.
        return None


def known_speakers(audio: dict[str, Any], sounds: Sequence[Sound]) -> list[Speakers | None]:
    """For each of its `sounds`. Another pack's node may have passed the key on with other sound."""
    carried = audio.get(SPEAKERS, ())
    if len(carried) != len(sounds):
        return [None] * len(sounds)
    return [
        speakers if abs(seconds - sound.length / sound.rate) <= _SAME_LENGTH_SECONDS else None
        for (seconds, speakers), sound in zip(carried, sounds, strict=True)
    ]


def folded_to_stereo(host: ComfyHost, sounds: Sequence[Sound], source: dict[str, Any]) -> dict[str, Any]:
    """AUDIO for ComfyUI's savers, which garble more than two channels. Menura's nodes still find all of them in it."""
    whole = audio_from(sounds)
    if (channels := len(sounds[0].samples)) <= 2:
        return whole
    host.notify(
        f"Replace Sound and Menura's other nodes get all {channels} channels. Any other node gets them mixed to "
        "stereo, since ComfyUI saves no more. Convert Folder keeps them in an audio file."
    )
    stereo = audio_from([replace(one, samples=stereo_mix(one, source.get(LAYOUT, ()))) for one in sounds])
    return stereo | {_SURROUND: (stereo["waveform"], whole["waveform"])}


def sounds_from(host: ComfyHost, audio: dict[str, Any], socket: str = "audio") -> list[Sound]:
    if (path := host.loaded_file(socket)) and (sound := _read_anew(host, path)):
        return [sound]
    waveform = audio["waveform"]
    # Another pack's node may have passed our keys on with a waveform of its own.
    if _SURROUND in audio and audio[_SURROUND][0] is waveform:
        waveform = audio[_SURROUND][1]
    if waveform.ndim != 3 or not len(waveform):
        raise MenuraError(
            f"AUDIO must be shaped [batch, channels, samples], not {list(waveform.shape)}. "
            "Check the node that it comes from."
        )
    return [Sound(item.detach().float().cpu().numpy(), int(audio["sample_rate"])) for item in waveform]


def _read_anew(host: ComfyHost, path: Path) -> Sound | None:
    """Where Load Audio has it wrong: it closes a hole without a word, reads a big-endian WAV as noise, and takes the
    first sound track even if another is the default."""
    try:
        damage = read_stream(path, lambda _: host.check_cancelled()).damage
    except MenuraError as error:
        host.notify(f"{path.name} is used as Load Audio read it, unchecked for damage. To Menura, {error}")
        return None
    for text in damage:
        host.notify(text)
    with open_media(path) as container:
        default = sound_track(container, None, path.name)
        if default.index != container.streams.audio[0].index:
            host.notify(f"{path.name}: this is {name_track(container, default)}, which is its default.")
            return read_sound(path)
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
    sounds = sounds_from(host, audio, socket)
    if len(sounds) > 1:
        raise MenuraError(f"'{socket}' takes one clip, but was given a batch of {len(sounds)}. Give one item.")
    return sounds[0]
