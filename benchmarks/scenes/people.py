"""How well people are told apart, and how little is lost of someone who is alone."""

import glob
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

import menura
from menura.audio.sound import Sound
from menura.audio.stream import SoundStream
from menura.audio.write import write_blocks
from menura.core.local_host import LocalHost
from menura.jobs.clone import CloneSettings, as_dataset
from menura.pipeline.scene import Cast, Role, Scene
from menura.pipeline.scratch import IN_MEMORY
from menura.pipeline.settings import SceneSettings
from menura.scene.frames import SCORE_RATE, runs
from menura.scene.turns import Timeline

from ..audio import RATE, levelled, read, write
from ..output import report
from .conversations import FRAME, Conversation

HOST = LocalHost("cpu")
# No voice is needed to see where each would go.
NO_PIPELINE: Any = SimpleNamespace(host=HOST)


class Figures:
    def __init__(self) -> None:
        self.parts: Counter[str] = Counter()
        self.wholes: Counter[str] = Counter()
        self.refusals = 0

    def note(self, name: str, flags: np.ndarray) -> None:
        self.parts[name] += int(flags.sum())
        self.wholes[name] += len(flags)

    def changed(self, audio: np.ndarray, clips: list[np.ndarray], anonymous: bool = False) -> np.ndarray:
        """[clips, or 1 for everyone, frames]: how much of each frame is no longer the source."""
        roles = tuple(Role(NO_PIPELINE, Sound(clip[None], RATE)) for clip in clips) or (Role(NO_PIPELINE),)
        amounts = np.zeros((len(roles), len(audio) // FRAME))
        try:
            cast = Cast(roles, SceneSettings(clean=False), anonymous)
            scene = Scene(cast, SoundStream.of(Sound(audio[None], RATE)), IN_MEMORY, "It")
        except menura.MenuraError:
            self.refusals += 1
            return amounts
        for part in scene.parts:
            number = next(number for number, role in enumerate(roles) if role is part.role)
            amounts[number] = np.maximum(part.amounts(), scene.silenced)[: amounts.shape[1]]
        return amounts

    def note_only(self, audio: np.ndarray, speaking: np.ndarray, who: int, clip: np.ndarray) -> None:
        for anonymous, prefix in ((False, ""), (True, "anonymous ")):
            refusals, (amounts,) = self.refusals, self.changed(audio, [clip], anonymous)
            if self.refusals == refusals:
                self.note(f"{prefix}left unless refused", amounts[speaking[who]] < 1)
            self.note(f"{prefix}left", amounts[speaking[who]] < 1)
            self.note(f"{prefix}left alone", amounts[speaking[who] & (speaking.sum(0) == 1)] < 1)
            self.note(f"{prefix}others", amounts[speaking.any(0) & ~speaking[who]] > 0)

    def report(self) -> None:
        report(**{name: self.parts[name] / whole for name, whole in self.wholes.items()}, refusals=self.refusals)


def files_of(person: str) -> list[Path]:
    """A person is a pattern of files."""
    if not (paths := sorted(map(Path, glob.glob(person, recursive=True)))):  # noqa: PTH207
        raise menura.MenuraError(f"No file matches {person}. Give a quoted pattern, such as 'SOURCES/1688-*'.")
    return paths


def meetings(rttm: Path, recordings: list[Path]) -> None:
    """Convert only one person of real recordings, against their annotators' turns.

    Each person with 2 s alone is `only` in turn, by a clip of their two longest such stretches, up to 6 s. A refusal
    converts and touches nothing. Each figure is also given with `anonymous`.

    \b
    left    Of that person's speech, the fraction that is not wholly converted; `alone` is without overlap
    others  Of the others' speech, the fraction that is touched
    """
    figures, timeline = Figures(), Timeline.read(rttm)
    for path in recordings:
        audio, turns = read(path), timeline.of_recording(path.name)
        speaking = np.zeros((len(turns.people), len(audio) // FRAME), bool)
        for start, end, person in turns:
            speaking[turns.people.index(person), round(start * SCORE_RATE) : round(end * SCORE_RATE)] = True
        for who, own in enumerate(speaking):
            longest = sorted(runs(own & (speaking.sum(0) == 1)), key=lambda run: run.start - run.stop)[:2]
            parts = [audio[FRAME * run.start : FRAME * run.stop] for run in longest]
            if sum(map(len, parts)) >= 2 * RATE:
                figures.note_only(audio, speaking, who, np.concatenate(parts)[: 6 * RATE])
    figures.report()


def speech_of(paths: list[Path], seconds: int, random: np.random.Generator) -> np.ndarray:
    parts: list[np.ndarray] = []
    for number in random.permutation(len(paths)):
        if sum(map(len, parts)) < seconds * RATE:
            parts.append(levelled(read(paths[number])))
    return np.concatenate(parts)[: seconds * RATE]


def made_up(people: list[list[Path]], music: np.ndarray, seed: int) -> tuple[Conversation, list[np.ndarray]]:
    random = np.random.default_rng(seed)
    chosen = [people[number] for number in random.choice(len(people), 2 + seed % 3, replace=False)]
    splits = [len(paths) - len(paths) // 4 for paths in chosen]
    conversation = Conversation.of(
        [speech_of(paths[:at], 40, random) for paths, at in zip(chosen, splits, strict=True)], music, random
    )
    return conversation, [speech_of(paths[at:], 10, random) for paths, at in zip(chosen, splits, strict=True)]


def in_dataset(conversation: Conversation, like: np.ndarray) -> np.ndarray:
    found = np.zeros(len(conversation.music), bool)
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder, "talk.wav"), conversation.audio)
        dataset = menura.prepare(Path(folder, "talk.wav"), Path(folder, "set"), like=(like, RATE))
        for clip in dataset.recordings[0].clips:
            sounding = dataset.read(clip, RATE).reshape(-1, FRAME).any(1)
            found[round(clip.start * RATE / FRAME) :][: len(sounding)] |= sounding
    return found


def talk(music: Path, people: list[str], count: int = 18) -> None:
    """Made-up conversations of two to four PEOPLE, who are quoted patterns of files.

    Each says up to 40 s, and their last files are their clip. The figures are those of `meetings`, and:

    \b
    purity  Of the speech and music in a dataset's clips, the fraction that is the first person, alone
    kept    Of that person's speech without overlap, music or echo, the fraction in the clips
    recast  With three people, all cast: of the speech without overlap, the fraction in the right voice
    music   Of the music without speech, the fraction that passes through when everyone is converted
    leaked  Of the speech, the fraction that passes through then
    """
    figures, files, tune = Figures(), list(map(files_of, people)), read(music)
    for seed in range(count):
        conversation, clips = made_up(files, tune, seed)
        spoken, single = conversation.speaking.any(0), conversation.speaking.sum(0) == 1
        try:
            used = in_dataset(conversation, clips[0])
        except menura.MenuraError:
            used, figures.refusals = np.zeros(len(spoken), bool), figures.refusals + 1
        figures.note("purity", conversation.alone(0)[used & (spoken | conversation.music)])
        figures.note("kept", used[conversation.alone(0) & ~conversation.music & ~conversation.echo])
        for who, clip in enumerate(clips):
            if conversation.speaking[who].any():
                figures.note_only(conversation.audio, conversation.speaking, who, clip)
        if len(clips) == 3 and conversation.speaking.any(1).all():
            figures.note(
                "recast", ((figures.changed(conversation.audio, clips) > 0.5) == conversation.speaking).all(0)[single]
            )
        (amounts,) = figures.changed(conversation.audio, [])
        figures.note("music", amounts[conversation.music & ~spoken] == 0)
        figures.note("leaked", amounts[spoken] < 1)
    figures.report()


def alone_figures(paths: list[Path]) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "in")).mkdir()
        for number, path in enumerate(paths):
            (folder / f"{number}{path.suffix}").write_bytes(path.read_bytes())
        seconds = []
        for settings in ({"person": "all", "clean": False}, {}):
            dataset = menura.prepare(folder, Path(scratch, "set"), **settings)
            seconds.append(dataset.seconds(False) + dataset.seconds(True))
        why, is_refused = menura.inspect(dataset.folder)["left_out_seconds"], True
        clip = Sound(speech_of(paths, 30, np.random.default_rng(0))[None], RATE)
        with suppress(menura.MenuraError):
            is_refused = not as_dataset(HOST, [clip], Path(scratch, "clone"), CloneSettings(), "It")
    return {"seconds": seconds[0], "lost": 1 - seconds[1] / seconds[0], "why": why, "refused": is_refused}


def alone(people: list[str]) -> None:
    """What Prepare loses of each of the PEOPLE against `person` all, and whether Clone refuses 30 s of them."""
    for person in people:
        report(person=person, **alone_figures(files_of(person)))


def hour(music: Path, people: list[str], minutes: int = 60) -> None:
    """Seconds and peak memory to find who speaks in a long recording, which repeats three of `talk`'s."""
    # Windows lacks this module.
    import resource

    files, tune = list(map(files_of, people)), read(music)
    audio = np.concatenate([made_up(files, tune, seed)[0].audio for seed in range(3)])
    blocks = (np.roll(audio, -997_003 * number)[: 60 * RATE] for number in range(minutes))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "talk.flac")
        write_blocks(path, blocks, RATE, 1, 60 * RATE * minutes)
        started = time.perf_counter()
        found = {turn.person for turn in menura.speakers(path, device="cpu")}
        seconds = time.perf_counter() - started
    report(seconds=seconds, peak_mib=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024, people=len(found))
