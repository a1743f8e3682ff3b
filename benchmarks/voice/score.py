"""The quality of converted speech: whose voice it is, and what it keeps of the source."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from menura.audio.sound import FRAME_RATE, Samples
from menura.core.errors import MenuraError, require
from menura.core.local_host import LocalHost
from menura.evaluation.naturalness import Naturalness
from menura.features.pitch import swift_f0
from menura.features.words import Transcriber, word_errors
from menura.scene.embedding import SpeakerEmbedder

from ..audio import RATE, SPEECH_RMS, sounds_in
from ..output import report

# Resemblyzer takes power, not its logarithm, so its scores move with the level.
RESEMBLYZER_RMS = 0.04
REFERENCES, REFERENCE_SECONDS = 24, 10
WHISPER_SECONDS = 30
MIN_VOICED_FRAMES = FRAME_RATE // 5


def at_level(audio: Samples, rms: float = SPEECH_RMS) -> Samples:
    return (audio * np.float32(rms / max(audio.std(), 1e-9))).clip(-1, 1)


def rectified(embedding: np.ndarray) -> np.ndarray:
    """As the package senko's CAM++ ends in a ReLU, which the published one lacks. `cam` is on that scale."""
    positive = embedding.clip(min=0)
    return positive / np.linalg.norm(positive)


def dnsmos(sounds: Iterable[Samples]) -> float:
    model = require("speechmos.dnsmos", "speechmos")
    return fmean(model.run(at_level(audio), RATE)["ovrl_mos"] for audio in sounds)


def word_error_rate(pairs: Sequence[tuple[Sequence[str], Sequence[str]]]) -> float:
    """Each pair is a reference's words and a transcript's."""
    if not (words := sum(len(reference) for reference, _ in pairs)):
        raise MenuraError("No words were recognised in the sources. Give speech, and its --language.")
    return sum(word_errors(*pair) for pair in pairs) / words


def pitch_scores(tracks: Sequence[tuple[np.ndarray, np.ndarray]]) -> dict[str, float | None]:
    """Each pair is a source's pitch and its result's: Hz every 10 ms, and 0 where unvoiced."""
    correlations, errors = [], []
    for pair in tracks:
        hertz = np.stack([f0[: min(map(len, pair))] for f0 in pair])
        cents = 1200 * np.log2(hertz[:, hertz.all(0)])
        if cents.shape[1] >= MIN_VOICED_FRAMES:
            shifts = cents[1] - cents[0]
            correlations.append(np.corrcoef(cents)[0, 1])
            errors.append(np.abs(shifts - np.median(shifts)).mean())
    return {
        "pitch_correlation": float(sum(correlations)) / len(tracks),
        "pitch_error": fmean(errors) if errors else None,
        "lost_pitch": len(tracks) - len(errors),
    }


class Similarity:
    """The mean cosine to the centroid of the target's longest files. `embed` gives unit vectors."""

    def __init__(self, embed: Callable[[Samples], np.ndarray], target: Iterable[Samples]) -> None:
        longest = sorted(target, key=len, reverse=True)[:REFERENCES]
        total = np.sum([embed(audio[: REFERENCE_SECONDS * RATE]) for audio in longest], axis=0)
        self._embed, self._centroid = embed, total / np.linalg.norm(total)

    def __call__(self, sounds: Iterable[Samples]) -> float:
        return fmean(float(self._embed(audio) @ self._centroid) for audio in sounds)


class Scorer:
    """Scores mono 16 kHz audio against `target`, the speaker's own recordings."""

    def __init__(self, target: Sequence[Samples], language: str = "en") -> None:
        host = LocalHost("cpu")
        resemblyzer, cam = require("resemblyzer").VoiceEncoder("cpu", verbose=False), SpeakerEmbedder(host)
        self.similarity = Similarity(
            lambda audio: resemblyzer.embed_utterance(at_level(audio, RESEMBLYZER_RMS)), target
        )
        self.cam = Similarity(lambda audio: rectified(cam([at_level(audio)])[0]), target)
        self._rate, self._transcribe, self._language = Naturalness(host), Transcriber(host), f"<|{language}|>"

    def words(self, audio: Samples) -> tuple[str, ...]:
        return self._transcribe(at_level(audio), self._language).words

    def mos(self, sounds: Iterable[Samples]) -> float:
        return fmean(self._rate(at_level(audio)) for audio in sounds)

    def __call__(self, sources: Sequence[Samples], results: Sequence[Samples]) -> dict[str, float | None]:
        if max(map(len, sources)) > WHISPER_SECONDS * RATE:
            raise MenuraError(f"A source is over {WHISPER_SECONDS} s long, which Whisper cannot take. Cut it up.")
        pairs = list(zip(sources, results, strict=True))
        scores: dict[str, float | None] = {"files": len(pairs)}
        for name, measure in (("similarity", self.similarity), ("cam", self.cam), ("mos", self.mos)):
            scores |= {name: measure(results), f"source_{name}": measure(sources)}
        return scores | {
            "wer": word_error_rate([(self.words(source), self.words(result)) for source, result in pairs]),
            **pitch_scores([(swift_f0(source), swift_f0(result)) for source, result in pairs]),
            "dnsmos": dnsmos(results),
        }


def score(target: Path, sources: Path, converted: Path, language: str = "en") -> None:
    """Score CONVERTED, which has each of the SOURCES under its name, against the speaker's recordings in TARGET.

    The SOURCES are other people's utterances of up to 30 s. The scores flatter a voice if these models or sources
    helped to train it or to pick its checkpoint. Each is a mean over the files, but `wer` is over all words.

    \b
    similarity         Resemblyzer's cosine to the centroid of TARGET's 24 longest files, of 10 s each at most
    cam                The same by CAM++, without its embeddings' negative values
    mos, dnsmos        Distill-MOS's and DNSMOS P.835's predicted ratings, from 1 to 5
    wer                Whisper base's word errors, against its own model-labelled transcripts of the sources
    pitch_correlation  Pearson's r of SwiftF0's log pitch, source against result, in the frames voiced in both
    pitch_error        Mean cents between the two in those frames, once the median shift is taken out
    lost_pitch         Files that keep under 0.2 s of pitch. They have a correlation of 0 and no pitch error.

    Needs the packages speechmos, swift-f0 and webrtcvad-wheels, and resemblyzer with --no-deps.
    """
    originals, results = sounds_in(sources), sounds_in(converted)
    if missing := sorted(originals.keys() - results.keys()):
        raise MenuraError(f"{converted} lacks {len(missing)} of the sources, such as {missing[0]}. Convert them.")
    scorer = Scorer(list(sounds_in(target).values()), language)
    report(**scorer(list(originals.values()), [results[name] for name in originals]))
