"""A dataset on disk. Files are named by their content, so every version stays whole until part of it is left out.

dataset.json        names the current version
people.json         the voice of each letter, and who is kept
report.json         what became of each input file
versions/ID.json    one version's recordings and clips
clips/ID.wav        mono, cleaned, at the recording's own rate
cuts/KEY.json       the clips of one input file, so that it is read only once
features/NAME/      one file per clip for each extractor; `scene` has one per input file
alignments/ID.json  one version's phones and durations, and the clips that align badly
"""

import io
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..audio.filters import fit_length, resample
from ..audio.sound import FRAME_RATE, Samples, Sound
from ..audio.write import encode_sound
from ..core.errors import MenuraError, require
from ..core.files import check_format, read_json, short_digest, write_bytes, write_json
from ..core.paths import files_under
from ..core.upgrades import upgraded_report

FORMAT = 1
_OWN_FILE = re.compile(r"(versions|clips|cuts|features/[^/]+)/[0-9a-f]{20}\.(json|wav|safetensors)")


@dataclass(frozen=True)
class Clip:
    """`frames` is even and counts 10 ms each; `start` is in seconds from the recording's beginning.
    `speaker` is an index into the dataset's speakers, set when a dataset lists its clips."""

    id: str
    frames: int
    start: float
    held_out: bool
    speaker: int = 0


@dataclass(frozen=True)
class Recording:
    """`digest` is of the file that it was cut from. `person` is their letter, if people were told apart."""

    path: str
    rate: int
    bandwidth: float
    clips: tuple[Clip, ...]
    text: str | None = None
    speaker: str | None = None
    digest: str = ""
    person: str = ""

    @property
    def seconds(self) -> float:
        return sum(clip.frames for clip in self.clips) / FRAME_RATE

    @classmethod
    def from_json(cls, stored: dict) -> "Recording":
        return cls(**{**stored, "clips": tuple(Clip(**clip) for clip in stored["clips"])})


def clip_path(folder: Path, clip: Clip) -> Path:
    return folder / "clips" / f"{clip.id}.wav"


def store_clip(folder: Path, samples: Samples, rate: int, start: float, held_out: bool) -> Clip:
    data = encode_sound(Sound(samples[None], rate), ".wav")
    clip = Clip(short_digest(data), len(samples) * FRAME_RATE // rate // 2 * 2, round(start, 2), held_out)
    write_bytes(clip_path(folder, clip), data)
    return clip


def clip_bytes(folder: Path, clip: Clip) -> bytes:
    """Checked against the hash that the clip is named after."""
    path = clip_path(folder, clip)
    data = path.read_bytes() if path.is_file() else b""
    if short_digest(data) != clip.id:
        raise MenuraError(
            f"The clip {path} is missing or damaged. Prepare the dataset again, which makes it anew from its "
            "recording. If its file or person has been left out since, choose them again."
        )
    return data


def read_clip(folder: Path, clip: Clip, rate: int) -> Samples:
    """Exactly clip.frames · rate / 100 samples."""
    samples, own_rate = require("soundfile").read(io.BytesIO(clip_bytes(folder, clip)), dtype="float32")
    return fit_length(resample(samples, own_rate, rate), clip.frames * rate // FRAME_RATE)


def read_report(folder: Path) -> dict[str, Any]:
    return upgraded_report(read_json(folder / "report.json"))


def check_dataset_folder(folder: Path) -> None:
    """Refuse to write among someone's other files, or into a newer Menura's dataset."""
    if (folder / "dataset.json").is_file():
        check_format(read_json(folder / "dataset.json"), FORMAT, folder)
        return
    # Without that file, it may still be what an interrupted run left.
    files = files_under(folder, lambda path: path.name.startswith(".")) if folder.is_dir() else ()
    foreign = next((path for path in files if not _OWN_FILE.fullmatch(path.relative_to(folder).as_posix())), None)
    if foreign or folder.is_file():
        holding = f": it holds {foreign.relative_to(folder).as_posix()}" if foreign else ""
        raise MenuraError(f"{folder} exists and is not a dataset{holding}. Give the dataset a new or empty folder.")


@dataclass(frozen=True)
class Dataset:
    """One version of a dataset. It is independent of any model."""

    folder: Path
    version: str
    recordings: tuple[Recording, ...]

    @classmethod
    def open(cls, folder: str | Path) -> "Dataset":
        folder = Path(folder)
        if not (folder / "dataset.json").is_file():
            raise MenuraError(f"{folder} is not a prepared dataset. Prepare one from the recordings first.")
        current = read_json(folder / "dataset.json")
        check_format(current, FORMAT, folder)
        return cls(folder, "", ()).at_version(current["version"])

    def at_version(self, version: str) -> "Dataset":
        path = self.folder / "versions" / f"{version}.json"
        if not path.is_file():
            raise MenuraError(f"The dataset {self.folder} has no version {version}. Give the one that was trained on.")
        with suppress(KeyError, TypeError, MenuraError):
            stored = read_json(path)
            found = Dataset.of(self.folder, list(map(Recording.from_json, stored["recordings"])))
            if found.version == stored.get("without_texts", version):
                return replace(found, version=version)
        raise MenuraError(f"{path} is damaged. Prepare the dataset again, which writes it anew.")

    def is_unrelated_to(self, version: str) -> bool:
        """Whether an earlier version is in this folder and has none of this audio, as after a change of person.
        Editing a recording changes all its clips, so the same times of a file of the same name count too, unless
        they are another person's."""
        if not (self.folder / "versions" / f"{version}.json").is_file():
            return False
        both = self, self.at_version(version)
        pairs = [[(one.path, clip) for one in each.recordings for clip in one.clips] for each in both]
        people, other_people = ({one.person for one in each.recordings} for each in both)
        is_another = "" not in people | other_people and people.isdisjoint(other_people)
        ids, other_ids = ({clip.id for _, clip in own} for own in pairs)
        times, other_times = (
            {(path, round(10 * clip.start) + tenth) for path, clip in own for tenth in range(clip.frames // 10)}
            for own in pairs
        )
        shares_times = 2 * len(times & other_times) >= min(len(times), len(other_times))
        return ids.isdisjoint(other_ids) and (is_another or not shares_times)

    @classmethod
    def of(cls, folder: Path, recordings: Sequence[Recording]) -> "Dataset":
        """The version is a hash of the training data alone, so renaming a file does not change it."""
        learned = [
            ([(clip.id, clip.held_out) for clip in recording.clips], recording.text or "", recording.speaker or "")
            for recording in recordings
        ]
        return cls(folder, short_digest(sorted(learned)), tuple(recordings))

    def publish(self) -> None:
        """Make this the folder's current version."""
        recordings = list(map(asdict, self.recordings))
        write_json(self.folder / "versions" / f"{self.version}.json", {"recordings": recordings})
        write_json(self.folder / "dataset.json", {"format": FORMAT, "version": self.version})

    def withdraw(self, clip_ids: set[str]) -> None:
        """Take the words of these clips out of this version's files. It still opens, under the same name."""
        recordings = [
            replace(recording, text=None) if any(clip.id in clip_ids for clip in recording.clips) else recording
            for recording in self.recordings
        ]
        stored = {
            "recordings": list(map(asdict, recordings)),
            "without_texts": self.of(self.folder, recordings).version,
        }
        write_json(self.folder / "versions" / f"{self.version}.json", stored)
        for cached in self.folder.glob("alignments/*.json"):
            cached.unlink()

    def clips(self, held_out: bool) -> list[Clip]:
        """By speaker, and then in an order that does not depend on the files' names."""
        numbers: dict[str | None, int] = {name: number for number, name in enumerate(self.speakers)}
        ordered = sorted(self.recordings, key=lambda recording: (recording.speaker or "", recording.clips[0].id))
        return [
            replace(clip, speaker=numbers.get(recording.speaker, 0))
            for recording in ordered
            for clip in recording.clips
            if clip.held_out == held_out
        ]

    def some_clips(self, seconds: int) -> list[Clip]:
        """Evenly chosen training clips that last about that long, or all of them."""
        clips = self.clips(held_out=False)
        return clips[:: sum(clip.frames for clip in clips) // (seconds * FRAME_RATE) + 1]

    @property
    def speakers(self) -> tuple[str, ...]:
        """Empty unless subfolders were taken as speakers."""
        return tuple(sorted({recording.speaker for recording in self.recordings if recording.speaker}))

    def seconds(self, held_out: bool) -> float:
        return sum(clip.frames for clip in self.clips(held_out)) / FRAME_RATE

    @property
    def bandwidth(self) -> float:
        """In Hz. A fifth of the audio reaches it, so one stray wide-band file does not decide."""
        ordered = sorted(self.recordings, key=lambda recording: recording.bandwidth)
        elapsed = np.cumsum([recording.seconds for recording in ordered])
        return ordered[int(np.searchsorted(elapsed, 0.8 * elapsed[-1]))].bandwidth

    def read(self, clip: Clip, rate: int) -> Samples:
        return read_clip(self.folder, clip, rate)

    def check(self, clip: Clip) -> None:
        """So that damage shows before the long work."""
        clip_bytes(self.folder, clip)
