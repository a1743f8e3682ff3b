"""How well one person is picked out of a conversation, and how little is lost of someone who is alone.

usage: python benchmarks/scenes.py talk MUSIC PERSON... [--count N]
       python benchmarks/scenes.py alone PERSON...
       python benchmarks/scenes.py hour MUSIC PERSON...

A PERSON is a quoted pattern of files, such as 'SOURCES/1688-*'. conversations.py says how they are mixed.

talk   Conversations of two to four of them, with up to 40 s of each. Their last files are the clips `like` and `only`.
       purity  Of the speech and music in the dataset's clips, the fraction that is the first person, alone
       kept    Of that person's speech without overlap, music or echo, the fraction in the clips
       only    Of the speech without overlap, the fraction that Convert treats rightly, with each person in turn as
               `only`: that person's is wholly converted, and the others' untouched. A refusal converts nothing.
       music   Of the music without speech, the fraction that passes through when everyone is converted
       leaked  Of the speech, the fraction that passes through then
alone  The fraction of each person's audio that Prepare loses against `person` all, and the fraction that it cleans.
hour   Seconds and peak memory for the analysis of conversations that last 15 and 60 minutes.
"""

import argparse
import glob
import json
import resource
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from conversations import FRAME, RATE, Conversation, levelled, read

import menura
from menura.audio.sound import Sound
from menura.audio.stream import SoundStream, Spool
from menura.audio.write import write_sound
from menura.core.files import read_json
from menura.core.local_host import LocalHost
from menura.core.progress import ignore_progress
from menura.pipeline.scene import Casting, Scene
from menura.pipeline.scratch import IN_MEMORY
from menura.pipeline.source import Source
from menura.scene.people import find_people
from menura.scene.timeline import Scan

HOST = LocalHost("cpu")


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
    talk = Conversation.of(
        [speech_of(paths[:at], 40, random) for paths, at in zip(chosen, splits, strict=True)], music, random
    )
    return talk, [speech_of(paths[at:], 10, random) for paths, at in zip(chosen, splits, strict=True)]


def in_dataset(talk: Conversation, like: np.ndarray) -> np.ndarray:
    found = np.zeros(len(talk.music), bool)
    with tempfile.TemporaryDirectory() as folder:
        write_sound(Path(folder, "talk.wav"), Sound(talk.audio[None], RATE))
        dataset = menura.prepare(Path(folder, "talk.wav"), Path(folder, "set"), like=(like, RATE))
        for clip in dataset.recordings[0].clips:
            sounding = dataset.read(clip, RATE).reshape(-1, FRAME).any(1)
            found[round(clip.start * RATE / FRAME) :][: len(sounding)] |= sounding
    return found


def converted(talk: Conversation, only: np.ndarray | None) -> np.ndarray:
    source = Source(None, SoundStream.of(Sound(talk.audio[None], RATE)), IN_MEMORY, "It")
    casting = Casting(only=None if only is None else Sound(only[None], RATE))
    return Scene.of(HOST, source, casting, IN_MEMORY, "It", lambda: None).amounts()


def talk_figures(people: list[list[Path]], music: np.ndarray, count: int) -> dict[str, float]:
    parts: Counter[str] = Counter()
    wholes: Counter[str] = Counter()

    def note(name: str, is_right: np.ndarray) -> None:
        parts[name] += int(is_right.sum())
        wholes[name] += len(is_right)

    for seed in range(count):
        talk, clips = made_up(people, music, seed)
        spoken, nothing = talk.speaking.any(0), np.zeros(len(talk.music))
        try:
            used = in_dataset(talk, clips[0])
        except menura.MenuraError:
            used, parts["refusals"] = nothing > 0, parts["refusals"] + 1
        note("purity", talk.alone(0)[used & (spoken | talk.music)])
        note("kept", used[talk.alone(0) & ~talk.music & ~talk.echo])
        for who, clip in enumerate(clips):
            try:
                amounts = converted(talk, clip) if talk.speaking[who].any() else nothing
            except menura.MenuraError:
                amounts, parts["refusals"] = nothing, parts["refusals"] + 1
            note("only", (amounts == talk.speaking[who])[talk.speaking.sum(0) == 1])
        amounts = converted(talk, None)
        note("music", amounts[talk.music & ~spoken] == 0)
        note("leaked", amounts[spoken] < 1)
    return {name: round(parts[name] / wholes[name], 4) for name in wholes} | {"refusals": parts["refusals"]}


def alone_figures(paths: list[Path]) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "in")).mkdir()
        for number, path in enumerate(paths):
            (folder / f"{number}{path.suffix}").write_bytes(path.read_bytes())
        seconds = []
        for settings in ({"person": "all", "clean": False}, {}):
            dataset = menura.prepare(folder, Path(scratch, "set"), **settings)
            seconds.append(dataset.seconds(False) + dataset.seconds(True))
        report = read_json(dataset.folder / "report.json")
    lost, cleaned = 1 - seconds[1] / seconds[0], report["cleaned_seconds"] / seconds[0]
    return {
        "seconds": seconds[0],
        "lost": round(lost, 4),
        "cleaned": round(cleaned, 4),
        "why": report["left_out_seconds"],
    }


def hour_figures(people: list[list[Path]], music: np.ndarray) -> None:
    talks = np.concatenate([made_up(people, music, seed)[0].audio for seed in range(3)])
    for minutes in (15, 60):
        blocks = (np.roll(talks, 997 * number)[: 60 * RATE] for number in range(minutes))
        with tempfile.TemporaryDirectory() as folder, Spool(Path(folder), blocks) as audio:
            started = time.perf_counter()
            scan = Scan.of(HOST, audio, True, Path(folder), ignore_progress)
            assert scan.chunks
            scan.marks(find_people([scan.chunks], HOST.check_cancelled)[0])
        spent, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        print(json.dumps({"minutes": minutes, "seconds": round(spent), "peak_mb": peak}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=("talk", "alone", "hour"))
    parser.add_argument("paths", nargs="+")
    parser.add_argument("--count", type=int, default=12)
    given = parser.parse_args()
    groups = [sorted(map(Path, glob.glob(pattern, recursive=True))) for pattern in given.paths]  # noqa: PTH207
    if given.measure == "talk":
        print(json.dumps(talk_figures(groups[1:], read(groups[0][0]), given.count)))
    elif given.measure == "hour":
        hour_figures(groups[1:], read(groups[0][0]))
    else:
        for pattern, paths in zip(given.paths, groups, strict=True):
            print(json.dumps({"person": pattern} | alone_figures(paths)), flush=True)


if __name__ == "__main__":
    main()
