"""Putting a new vocal over a song's backing, where the old one was."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..audio.filters import fit_length, resample
from ..audio.highs import missing_above
from ..audio.level import HIGHEST_PEAK, limited, peak
from ..audio.like import preview_start
from ..audio.loudness import integrated_loudness
from ..audio.room import PLAIN_ROOM, Room
from ..audio.sound import Samples, Sound
from ..audio.stereo import StereoImage
from ..audio.transpose import transposed
from ..core.errors import MenuraError
from ..core.host import Host
from ..core.progress import format_clock
from ..core.settings import Settings, setting
from .outputs import claim_sound
from .songs import check_song, read_song

MUTED_DB = -60
# The `reverb` at which a room is as loud as it was measured.
_USUAL_REVERB = 0.1
_LIMITER_SECONDS = 0.02
_LENGTH_LEEWAY_SECONDS = 0.1
# A new vocal that is wider than this has stereo effects of its own, and keeps them.
_MOST_WIDTH_OF_MONO = 0.01
_MOST_CHANNELS = 5


@dataclass(frozen=True)
class VocalSettings(Settings):
    vocal_db: float = setting(
        0.0, f"Makes the vocal louder or quieter, in dB. {MUTED_DB} mutes it.", limits=(MUTED_DB, 12), step=0.5
    )
    reverb: float = setting(_USUAL_REVERB, "How much room the vocal gets, from 0 to 1.", limits=(0, 1), step=0.05)


@dataclass(frozen=True)
class MixSettings(VocalSettings):
    shift: float = setting(
        0.0,
        "The vocal's shift in semitones, from Convert. The backing is transposed to match, except by whole octaves.",
        limits=(-36, 36),
        step=0.5,
    )


class Vocal(NamedTuple):
    """At its level in the mix: as it was sung, and with its place, width and room. Both are [channels, length]."""

    dry: Samples
    wet: Samples


def mix(
    host: Host,
    vocal: Sound,
    backing: Sound,
    original: Sound | None,
    settings: MixSettings,
    starts: Sequence[float | None] = (None, None, None),
) -> Sound:
    """With the backing's rate, channels and length. The vocal gets the loudness, place and width of the `original`.
    `starts` has, for each of the three that is a preview, its second in the whole."""
    vocal_at, backing_at, original_at = starts
    if vocal_at is not None or backing_at is not None:
        vocal, original = _lined_up(vocal, original, backing, vocal_at or 0, original_at or 0, backing_at or 0)
    if vocal_at is not None:
        host.notify(f"The vocal is a preview, so it is put at {format_clock(vocal_at)}.")
    for label, sound in (("The vocal", vocal), ("The backing", backing), ("The original vocal", original)):
        if sound:
            check_song(sound, label)
    if len(backing.samples) > _MOST_CHANNELS:
        raise MenuraError(f"The backing has {len(backing.samples)} channels. Mix it down to stereo first.")
    excess = vocal.length / vocal.rate - backing.length / backing.rate
    if abs(excess) > _LENGTH_LEEWAY_SECONDS:
        cure = "" if excess > 0 else " Both start together. If it is a preview, convert the whole."
        host.notify(f"The vocal is {abs(excess):.1f} s {'longer' if excess > 0 else 'shorter'} than the backing.{cure}")
    new, old = fitted(vocal, backing), fitted(original, backing) if original else None
    if old and (hertz := missing_above(new.mono(), old.mono(), new.rate)):
        host.notify(f"{lacks_highs(hertz)}, so it may sound dull. Cover restores that band.")
    wet = produced(host, new, old, settings).wet
    (music,) = in_key(host, [backing], settings.shift)
    return mastered(music.samples + wet, backing)


def mix_files(
    host: Host, vocal: Path, backing: Path, original: Path | None, target: Path, settings: MixSettings, overwrite: bool
) -> Path:
    write = claim_sound(target, "mix", vocal, [backing], overwrite)
    sounds = read_song(host, vocal), read_song(host, backing), read_song(host, original) if original else None
    starts = [preview_start(path) if path else None for path in (vocal, backing, original)]
    return write(mix(host, *sounds, settings, starts))


def loudness(samples: Samples, rate: int) -> float:
    """Of [channels, length], in LUFS; −∞ for silence."""
    return integrated_loudness(
        (block.samples for block in Sound(samples, rate).blocks(lambda _: None)), rate, len(samples)
    )


def lacks_highs(hertz: float) -> str:
    return f"The new voice has nothing over {hertz / 1000:.0f} kHz, where the old one has breath and consonants"


def fitted(sound: Sound, to: Sound) -> Sound:
    """With the other's rate, channels and length."""
    channels = sound.samples if len(sound.samples) == len(to.samples) else sound.mono()[None]
    rows = np.stack([fit_length(resample(channel, sound.rate, to.rate), to.length) for channel in channels])
    return Sound(np.broadcast_to(rows, to.samples.shape), to.rate)


def produced(
    host: Host,
    new: Sound,
    old: Sound | None,
    settings: VocalSettings,
    old_reverb: Sound | None = None,
    label: str = "The vocal",
) -> Vocal:
    """`new` in the place of `old`, and as loud. If `old_reverb` was taken off that, it gets a room like it.
    All have one shape."""
    rate, own = new.rate, loudness(new.samples, new.rate)
    if settings.vocal_db <= MUTED_DB or own == -math.inf:
        return Vocal(np.zeros(new.samples.shape, np.float32), np.zeros(new.samples.shape, np.float32))
    wanted = own
    if old:
        wanted = loudness(old.samples + old_reverb.samples if old_reverb else old.samples, rate)
        if wanted == -math.inf:
            raise MenuraError("The original vocal is silent, so there is no loudness to match. Leave it out.")
    mono, wet = new.mono(), new.samples
    if old and len(wet) == 2 and StereoImage.of(wet, rate).wide_share < _MOST_WIDTH_OF_MONO:
        wet = StereoImage.of(old.samples, rate).given_to(mono, rate)
    if settings.reverb:
        room = PLAIN_ROOM
        if old and old_reverb:
            room = Room.of(old.samples, old_reverb.samples, rate)
            host.notify(f"{label} gets a room like the one that was taken off, which rings for {room.seconds:.1f} s.")
        reverb = room.reverb_of(mono, rate) * np.float32(settings.reverb / _USUAL_REVERB)
        wet = wet + reverb[np.arange(len(wet)) % 2]
    level = wanted + settings.vocal_db
    host.notify(f"{label} is at {level:.1f} LUFS{'.' if old else ', unmatched: no original was given.'}")
    gain = np.float32(10 ** ((level - loudness(wet, rate)) / 20))
    return Vocal(new.samples * gain, wet * gain)


def in_key(host: Host, sounds: Sequence[Sound], shift: float) -> list[Sound]:
    """In the key of a vocal that was shifted by so many semitones, the short way."""
    semitones = (shift + 6) % 12 - 6
    if abs(semitones) < 0.01:
        return list(sounds)
    host.report("Transposing the backing", 0.0)
    moved = []
    for sound in sounds:
        host.check_cancelled()
        moved.append(Sound(transposed(sound.samples, sound.rate, semitones), sound.rate))
    host.notify(f"The backing was transposed by {semitones:+.3g} semitones.")
    return moved


def mastered(samples: Samples, backing: Sound) -> Sound:
    """Turned down only around peaks that would clip. A backing that was mastered to full scale is left as it is."""
    ceiling = min(max(HIGHEST_PEAK, peak(backing.samples)), 1.0)
    return Sound(limited(samples, int(_LIMITER_SECONDS * backing.rate) | 1, ceiling), backing.rate)


def _lined_up(
    vocal: Sound, original: Sound | None, backing: Sound, vocal_at: float, original_at: float, backing_at: float
) -> tuple[Sound, Sound | None]:
    """For previews, which start at these seconds: the vocal at its own time in the backing, and the same part of the
    original."""
    vocal_seconds, backing_seconds = vocal.length / vocal.rate, backing.length / backing.rate
    if not backing_at - vocal_seconds < vocal_at < backing_at + backing_seconds:
        raise MenuraError(
            f"The vocal starts at {format_clock(vocal_at)}, and the backing holds only {format_clock(backing_at)} to "
            f"{format_clock(backing_at + backing_seconds)}. Give the whole backing, or choose another 'preview'."
        )
    if original:
        original = _excerpt_at(original, vocal_at - original_at, vocal_seconds)
        original = _excerpt_at(original, backing_at - vocal_at, backing_seconds)
    return _excerpt_at(vocal, backing_at - vocal_at, backing_seconds), original


def _excerpt_at(sound: Sound, start: float, seconds: float) -> Sound:
    """So many seconds of it from `start`, with silence before and after it."""
    first, length = round(start * sound.rate), round(seconds * sound.rate)
    lead = min(max(-first, 0), length)
    samples = sound.samples[:, max(first, 0) :][:, : length - lead]
    return Sound(np.pad(samples, ((0, 0), (lead, length - lead - samples.shape[1]))), sound.rate)
