"""Proxies for a voice's quality, clip by clip; their means, and whether two differ by more than chance."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..audio.level import frame_power, speech_rms
from ..audio.sound import Samples, Sound
from ..core.errors import MenuraError, require
from ..core.host import Host, Quiet
from ..core.progress import tracked
from ..dataset.store import Dataset
from ..features.pitch import PitchTracker
from ..features.speaker import SpeakerEncoder
from ..features.streams import ANALYSIS_RATE
from ..features.words import Transcriber, Transcript, word_errors
from ..pipeline.convert import convert
from ..pipeline.settings import ConvertSettings
from ..pipeline.source import analysis_audio
from ..voices.voice import Voice
from .naturalness import find_naturalness
from .sources import source_clips

_TARGET_CLIPS = 24
_WORST_CENTS = 200
_PAUSE_FRACTION = 0.1
_INAUDIBLE_PAUSE_DB = -40
PROXY_WARNING = "These scores are proxies, measured by models. Listen before you decide."
# Each measure's title and the format of its values.
_MEASURES = {
    "likeness": ("likeness", ".3f"),
    "naturalness": ("naturalness", ".2f"),
    "words_kept": ("words kept", ".0%"),
    "pitch_error": ("pitch error (cents)", ".0f"),
    "pause_noise": ("noise in pauses (dB)", ".0f"),
    "overall": ("overall", ".3f"),
    "held_out_error": ("held-out mel error", ".3f"),
}


@dataclass(frozen=True)
class ClipScore:
    """likeness     cosine of the speaker embeddings of the result and the target; None if there is no way to tell
    naturalness  Distill-MOS's rating, from 1 to 5; None without that model
    word_errors  in Whisper's transcript of the result, against the `words` in its transcript of the source
    pitch_error  mean cents off the intended pitch where the source is voiced, each frame counting 200 at most
    pause_noise  dB against the result's speech, in the quietest tenth of the source's frames
    """

    sound: Sound
    likeness: float | None
    naturalness: float | None
    words: int
    word_errors: int
    pitch_error: float
    pause_noise: float

    @property
    def words_kept(self) -> float:
        return max(1 - self.word_errors / max(self.words, 1), 0.0)

    @property
    def overall(self) -> float:
        """likeness − 0.3 · words lost − 0.05 for each 100 cents − 0.02 for each 10 dB of noise above −40
        − 0.05 for each point of naturalness under 5."""
        noise, unnatural = max(self.pause_noise - _INAUDIBLE_PAUSE_DB, 0), 5 - (self.naturalness or 5)
        faults = 0.3 * (1 - self.words_kept) + 0.0005 * self.pitch_error + 0.002 * noise + 0.05 * unnatural
        return (self.likeness or 0.0) - faults


@dataclass(frozen=True)
class _Features:
    transcript: Transcript
    f0: Tensor
    power: np.ndarray


class Likeness:
    """Mono 16 kHz audio to its cosine with the centre of one speaker's longest training clips."""

    def __init__(self, host: Host, dataset: Dataset, speaker: int = 0) -> None:
        self._encoder = SpeakerEncoder(host)
        own = [clip for clip in dataset.clips(held_out=False) if clip.speaker == speaker]
        longest = sorted(own, key=lambda clip: -clip.frames)[:_TARGET_CLIPS]
        embeddings = torch.stack([self._encoder(dataset.read(clip, ANALYSIS_RATE)) for clip in longest])
        self._target = functional.normalize(embeddings.mean(0), dim=0)

    def __call__(self, audio: Samples) -> float:
        return float(self._encoder(audio) @ self._target)


class Scorer:
    """Compares any number of voices on the same sources. `dataset` holds the target speaker's recordings."""

    def __init__(self, host: Host, sources: Sequence[Sound], dataset: Dataset | None, speaker: int = 0) -> None:
        self._host, self._clips, self._speaker = host, source_clips(sources), speaker
        self._transcriber, self._tracker = Transcriber(host), PitchTracker(host, "fcpe")
        self.naturalness = find_naturalness(host)
        self._likeness = Likeness(host, dataset, speaker) if dataset else None
        clips = tracked(host, "Analysing the sources", self._clips)
        self._sources = [self._analyse(analysis_audio(clip)) for clip in clips]
        if not any(source.transcript.words and source.f0.any() for source in self._sources):
            raise MenuraError("No speech was heard in the sources. Give clips of other people talking.")

    def _analyse(self, audio: Samples, language: str | None = None) -> _Features:
        return _Features(self._transcriber(audio, language), self._tracker(audio), frame_power(audio, ANALYSIS_RATE))

    def __call__(self, voice: Voice, title: str = "Scoring", speaker: int | None = None) -> list[ClipScore]:
        """`speaker` is the voice's, where it numbers them otherwise than the dataset."""
        settings = ConvertSettings(speaker=str(self._speaker if speaker is None else speaker))
        pairs = list(zip(self._clips, self._sources, strict=True))
        return [self._score(voice, settings, *pair) for pair in tracked(self._host, title, pairs)]

    def _score(self, voice: Voice, settings: ConvertSettings, clip: Sound, source: _Features) -> ClipScore:
        result = convert(Quiet(self._host), voice, clip, settings)
        audio = analysis_audio(result.sound)
        found = self._analyse(audio, source.transcript.language)
        return ClipScore(
            sound=result.sound,
            likeness=self._likeness(audio) if self._likeness else None,
            naturalness=self.naturalness(audio) if self.naturalness else None,
            words=len(source.transcript.words),
            word_errors=word_errors(source.transcript.words, found.transcript.words),
            pitch_error=pitch_error(source.f0 * 2 ** (result.shift / 12), found.f0),
            pause_noise=pause_noise(source.power, found.power, speech_rms(audio, ANALYSIS_RATE)),
        )


def pitch_error(wanted: Tensor, found: Tensor) -> float:
    """Both are Hz [frames], 0 where unvoiced. A frame that lost its pitch counts as the worst."""
    frames = min(len(wanted), len(found))
    voiced = wanted[:frames] > 0
    cents = 1200 * torch.log2(found[:frames][voiced] / wanted[:frames][voiced])
    return float(cents.abs().clamp_max(_WORST_CENTS).sum() / max(len(cents), 1))


def pause_noise(source_power: np.ndarray, power: np.ndarray, speech_level: float) -> float:
    frames = min(len(source_power), len(power))
    pauses = np.argsort(source_power[:frames], kind="stable")[: int(_PAUSE_FRACTION * frames)]
    return float(10 * np.log10((power[pauses].mean() + 1e-20) / (speech_level**2 + 1e-20) + 1e-10))


@dataclass(frozen=True)
class Figure:
    """`spread` is the standard deviation over the clips; None for a single one."""

    mean: float
    spread: float | None

    @classmethod
    def of(cls, values: Sequence[float]) -> "Figure":
        return cls(float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else None)


def summarise(scores: Sequence[ClipScore]) -> dict[str, Figure]:
    """Without likeness, an overall score would mean little, so both are left out."""
    names = ["words_kept", "pitch_error", "pause_noise"]
    if scores[0].naturalness is not None:
        names = ["naturalness", *names]
    if scores[0].likeness is not None:
        names = ["likeness", *names, "overall"]
    return {name: Figure.of([getattr(score, name) for score in scores]) for name in names}


def format_scores(figures: dict[str, Figure]) -> list[str]:
    lines = []
    for name, figure in figures.items():
        title, form = _MEASURES[name]
        lines.append(f"{title} {figure.mean:{form}}" + ("" if figure.spread is None else f" ± {figure.spread:{form}}"))
    return lines


def within_noise(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether 0 is in the 95% confidence interval of the mean difference, clip by clip."""
    differences = np.subtract(first, second)
    if len(differences) < 2:
        return True
    margin = require("scipy.stats").t.ppf(0.975, len(differences) - 1) * differences.std(ddof=1)
    return bool(abs(differences.mean()) * np.sqrt(len(differences)) <= margin)
