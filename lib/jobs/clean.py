"""Clean Audio: a recording without its noise and echo, at its own rate and with its own channels."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..audio.like import Like
from ..audio.sound import Samples, Sound
from ..audio.stream import SoundStream, Spool
from ..core.files import replacing
from ..core.host import Host
from ..core.progress import Progress
from ..core.settings import Settings, setting
from ..pipeline.source import check_convertible
from ..scene.cleaning import cleaned, is_echoing, is_noisy
from ..scene.denoiser import find_denoiser
from ..scene.frames import Flags
from ..scene.timeline import MUSIC, NoVoice, Scan, music_under_voice, quote_times, times_of
from .convert import claim_output, open_stream


@dataclass(frozen=True)
class CleanSettings(Settings):
    everywhere: bool = setting(False, "Also clean where noise and echo are faint, which may cost more than it gains.")


def _where_to_clean(host: Host, stream: SoundStream, settings: CleanSettings, folder: Path | None, label: str) -> Flags:
    scan = Scan.of_stream(host, stream, False, folder, Progress(host, "Finding noise and echo").part(0, 1))
    if not scan.scores.voice.any():
        raise NoVoice(label, "Cleaning would remove everything, so give a recording of a voice.")
    other = scan.marks() != MUSIC
    found = {"Noise": is_noisy(scan.scores) & other, "Echo": is_echoing(scan.scores) & other}
    where = other if settings.everywhere else found["Noise"] | found["Echo"]
    found["Music under the voice"] = music_under_voice(scan.scores) & where
    for kind, flags in found.items():
        if flags.any():
            host.notify(f"{kind} is turned down: {quote_times(times_of(flags))}.")
    if not where.any():
        host.notify(f"{label} is clean enough, and stays as it is. To clean it all the same, turn 'everywhere' on.")
    return where


def _cleaned_blocks(host: Host, stream: SoundStream, where: Flags, folder: Path | None) -> Iterator[Samples]:
    with ExitStack() as spools:
        channels = [spools.enter_context(Spool(folder)) for _ in range(stream.channels)]
        for block in stream.replay(lambda _: host.check_cancelled()):
            for channel, samples in zip(channels, block.samples, strict=True):
                channel.append(samples)
        denoiser, advance = find_denoiser(host) if where.any() else None, Progress(host, "Cleaning").part(0, 1)
        yield from cleaned(host, channels, stream.weights, stream.rate, where, advance, denoiser=denoiser)


def clean(host: Host, sound: Sound, settings: CleanSettings) -> Sound:
    sound.check("The audio")
    check_convertible(stream := SoundStream.of(sound), "The audio")
    where = _where_to_clean(host, stream, settings, None, "The audio")
    return Sound(np.concatenate(list(_cleaned_blocks(host, stream, where, None)), 1), sound.rate)


def clean_file(host: Host, source: Path, target: Path, settings: CleanSettings, overwrite: bool = False) -> None:
    record, stream = claim_output(target, "clean", source, (), overwrite), open_stream(host, source)
    like = Like.of(source, target)
    like.form.check_holds(like.form.nearest_rate(stream.rate), stream.channels, "Write a .wav instead.")
    where = _where_to_clean(host, stream, settings, target.parent, source.name)
    if not (where.any() or stream.damage) and source.suffix.lower() == target.suffix.lower():
        # Encoding it again could only lose.
        with source.open("rb") as original, replacing(target, record) as copy:
            shutil.copyfileobj(original, copy)
        return
    blocks = _cleaned_blocks(host, stream, where, target.parent)
    for remark in like.write(blocks, stream.rate, stream.channels, stream.length, record):
        host.notify(f"{target.name}: {remark}")
