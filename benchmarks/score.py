"""The quality of converted speech: whose voice it is, and what it keeps of the source.

usage: python benchmarks/score.py TARGET SOURCES CONVERTED [--language CODE]

TARGET is a folder of the speaker's own recordings. SOURCES has other people's utterances of up to 30 s, and CONVERTED
each of them in the voice, under the same name with any suffix, as `menura convert` writes a folder. Prints JSON:

similarity         Resemblyzer's cosine to the centroid of TARGET's 24 longest files, of 10 s each at most
source_similarity  The same for the unconverted sources
wer                Word errors of Whisper base on the results, against its own model-labelled transcripts of the sources
pitch_correlation  Pearson's r of SwiftF0's log pitch, source against result, in the frames voiced in both
pitch_error        Mean cents between the two in those frames, once the median shift is taken out
dnsmos             DNSMOS P.835's predicted overall quality, from 1 to 5

Each is a mean over the files, but `wer` is over all words. A file that keeps under 0.2 s of its source's pitch is
counted in `lost_pitch`; it has a correlation of 0 and no pitch error. All audio is mono at 16 kHz.
The scores flatter a voice if these models or sources helped to train it or to pick its checkpoint.

Needs: python -m pip install speechmos swift-f0 webrtcvad-wheels
       python -m pip install --no-deps resemblyzer
"""

import argparse
import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from menura.audio.filters import resample
from menura.audio.read import SOUND_SUFFIXES, read_sound
from menura.audio.sound import FRAME_RATE, Samples
from menura.core.errors import MenuraError, require
from menura.core.local_host import LocalHost
from menura.core.paths import files_under
from menura.features.pitch import swift_f0
from menura.features.words import Transcriber, word_errors

RATE, RMS = 16_000, 0.05
# Resemblyzer takes power, not its logarithm, so its scores move with the level.
SPEAKER_RMS = 0.04
REFERENCES, REFERENCE_SECONDS = 24, 10
WHISPER_SECONDS = 30
MIN_VOICED_FRAMES = FRAME_RATE // 5


def sounds_in(folder: Path) -> dict[Path, Samples]:
    """Mono 16 kHz audio, by each file's place in the folder without its suffix."""
    found: dict[Path, Samples] = {}
    for path in files_under(folder) if folder.is_dir() else ():
        if path.suffix.lower() in SOUND_SUFFIXES:
            if (name := path.relative_to(folder).with_suffix("")) in found:
                raise MenuraError(f"{folder} has two files named {name}. Remove one.")
            sound = read_sound(path)
            found[name] = resample(sound.mono(), sound.rate, RATE)
    if not found:
        raise MenuraError(f"{folder} is no folder of sound files. Check the path.")
    return found


def at_level(audio: Samples, rms: float = RMS) -> Samples:
    return (audio * np.float32(rms / max(audio.std(), 1e-9))).clip(-1, 1)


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


def voicing_f1(found: np.ndarray, labelled: np.ndarray) -> float:
    """Both are bool [frames]."""
    return float(2 * (found & labelled).sum() / (found.sum() + labelled.sum()))


class Scorer:
    """Scores mono 16 kHz audio against `target`, the speaker's own recordings."""

    def __init__(self, target: Iterable[Samples], language: str = "en") -> None:
        self._encoder = require("resemblyzer").VoiceEncoder("cpu", verbose=False)
        self._transcribe, self._language = Transcriber(LocalHost("cpu")), f"<|{language}|>"
        longest = sorted(target, key=len, reverse=True)[:REFERENCES]
        total = np.sum([self._embed(audio[: REFERENCE_SECONDS * RATE]) for audio in longest], axis=0)
        self._centroid = total / np.linalg.norm(total)

    def _embed(self, audio: Samples) -> np.ndarray:
        return self._encoder.embed_utterance(at_level(audio, SPEAKER_RMS))

    def similarity(self, sounds: Iterable[Samples]) -> float:
        return fmean(float(self._embed(audio) @ self._centroid) for audio in sounds)

    def words(self, audio: Samples) -> tuple[str, ...]:
        return self._transcribe(at_level(audio), self._language).words

    def __call__(self, sources: Sequence[Samples], results: Sequence[Samples]) -> dict[str, float | None]:
        if max(map(len, sources)) > WHISPER_SECONDS * RATE:
            raise MenuraError(f"A source is over {WHISPER_SECONDS} s long, which Whisper cannot take. Cut it up.")
        pairs = list(zip(sources, results, strict=True))
        scores = {
            "files": len(pairs),
            "similarity": self.similarity(results),
            "source_similarity": self.similarity(sources),
            "wer": word_error_rate([(self.words(source), self.words(result)) for source, result in pairs]),
            **pitch_scores([(swift_f0(source), swift_f0(result)) for source, result in pairs]),
            "dnsmos": dnsmos(results),
        }
        return {name: value and round(value, 3) for name, value in scores.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("target", "sources", "converted"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--language", default="en", help="Whisper's code for the sources' language")
    given = parser.parse_args()
    sources, results = sounds_in(given.sources), sounds_in(given.converted)
    if missing := sorted(sources.keys() - results.keys()):
        raise MenuraError(f"{given.converted} lacks {len(missing)} of the sources, such as {missing[0]}. Convert them.")
    scorer = Scorer(sounds_in(given.target).values(), given.language)
    print(json.dumps(scorer(list(sources.values()), [results[name] for name in sources])))


if __name__ == "__main__":
    try:
        main()
    except MenuraError as error:
        sys.exit(str(error))
